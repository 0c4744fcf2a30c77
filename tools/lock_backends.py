"""Writes plugins/plugin_utils/locks/: every package of a Python pin, with the checksums of its x86-64 Linux files.

With names, only those. A changed lock reinstalls that backend on every rig.
"""

import subprocess
import sys
import tomllib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

LOCKS = Path(__file__).parents[1] / "plugins/plugin_utils/locks"
PYTHONS = ("3.11", "3.12", "3.13")
WANTED = {
    "vllm": ["vllm==0.36.0"],
    "ray": ["ray==2.61.0"],
    "cohere_melody": ["cohere-melody==0.15.3"],
    "load_tool": ["llama-benchy==0.4.0"],
    "cuda_toolkit": [
        "cuda-toolkit[cccl,crt,cublas,cudart,curand,cusolver,cusparse,nvcc,nvrtc,nvvm]==13.2.2",
        "nvidia-nccl-cu13",
        "cmake",
        "ninja",
    ],
}


def resolve(requirements: list[str], python: str) -> Iterator[tuple[str, set[str]]]:
    target = ["--python-version", python, "--python-platform", "x86_64-manylinux_2_34"]
    command = [sys.executable, "-m", "uv", "pip", "compile", "--quiet", "--format", "pylock.toml", *target, "-"]
    resolved = subprocess.run(command, input="\n".join(requirements), check=True, stdout=subprocess.PIPE, text=True)
    for package in tomllib.loads(resolved.stdout)["packages"]:
        files = package.get("wheels") or [package["sdist"]]
        yield f"{package['name']}=={package['version']}", {file["hashes"]["sha256"] for file in files}


def lock(requirements: list[str]) -> str:
    pythons: dict[str, list[str]] = defaultdict(list)
    hashes: dict[str, set[str]] = defaultdict(set)
    for python in PYTHONS:
        for release, checksums in resolve(requirements, python):
            pythons[release].append(python)
            hashes[release] |= checksums
    lines = []
    for release, versions in sorted(pythons.items()):
        marker = " or ".join(f"python_version == '{version}'" for version in versions)
        condition = "" if len(versions) == len(PYTHONS) else f" ; {marker}"
        lines.append(release + condition + "".join(f" --hash=sha256:{digest}" for digest in sorted(hashes[release])))
    return "\n".join([*lines, ""])


if __name__ == "__main__":
    for name in sys.argv[1:] or WANTED:
        (LOCKS / f"{name}.txt").write_text(lock(WANTED[name]))
