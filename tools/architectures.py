"""Writes which models a backend loads into plugins/plugin_utils/backends/architectures/.

Run it with the Python of an environment that holds the pinned release, such as the one that tests/contract makes:

    ENVIRONMENT/bin/python tools/architectures.py vllm|sglang [FOLDER]

llama.cpp's list comes from its source, which must be of the pinned build or a later one:

    python tools/architectures.py llama_cpp SOURCE BUILD [FOLDER]
"""

import ast
import json
import re
import sys
from collections.abc import Iterable, Iterator
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

FOLDER = Path(__file__).parents[1] / "plugins/plugin_utils/backends/architectures"


def vllm() -> tuple[Iterable[str], Iterable[str]]:
    """The classes that it implements, and the model types whose config.json it has its own reader for."""
    registry = import_module("vllm.model_executor.models.registry").ModelRegistry
    return registry.get_supported_archs(), import_module("vllm.transformers_utils.config")._CONFIG_REGISTRY


def sglang() -> tuple[Iterable[str], Iterable[str]]:
    common = import_module("sglang.srt.hf_transformers.common")
    models = Path(str(common.__file__)).parents[1] / "models"
    # Its own registry leaves out every model whose GPU kernels cannot be imported, so the files are read instead.
    return [name for path in models.rglob("*.py") for name in entry_classes(path)], common._CONFIG_REGISTRY


def entry_classes(path: Path) -> Iterator[str]:
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "EntryClass":
            yield from (each.id for each in ast.walk(node.value) if isinstance(each, ast.Name))


def describe(backend: str) -> dict[str, object]:
    native, own_configs = {"vllm": vllm, "sglang": sglang}[backend]()
    auto = import_module("transformers.models.auto.modeling_auto")
    configs = import_module("transformers").CONFIG_MAPPING.keys()
    generators = (auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES, auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES)
    return {
        "version": version(backend),
        "native": sorted(set(native)),
        "generic": sorted({name for table in generators for name in table.values()} - set(native)),
        "model_types": sorted({*own_configs, *configs}),
    }


def describe_llama_cpp(source: str, build: str) -> dict[str, object]:
    names = re.findall(r'\{ LLM_ARCH_\w+, +"([\w.-]+)"', Path(source, "src/llama-arch.cpp").read_text())
    return {"version": build, "native": sorted(set(names) - {"clip"}), "generic": [], "model_types": []}


if __name__ == "__main__":
    name, *given = sys.argv[1:]
    found = describe_llama_cpp(given.pop(0), given.pop(0)) if name == "llama_cpp" else describe(name)
    (Path(given[0] if given else FOLDER) / f"{name}.json").write_text(json.dumps(found, indent=0) + "\n")
