"""The 2080 Ti fork's launcher.sh in native mode, as at commit 4f70cf4: what it refuses, guesses and writes."""

import json
import os
import re
import sys
from pathlib import Path
from typing import NoReturn

from . import engine

_PROFILE_KEYS = [
    "MODE",
    "MODEL_FAMILY",
    "MODEL_VARIANT",
    "QUANTIZATION",
    "KV_CACHE_DTYPE",
    "ENABLE_YARN",
    "MAX_MODEL_LEN",
    "GPU_UTIL",
    "MAX_BATCHED_TOKENS",
    "MAX_NUM_SEQS",
    "SPECULATIVE_METHOD",
    "SPECULATIVE_TOKENS",
    "MESSAGE_TYPE",
]
# It has further ones, for what the lab does not simulate.
_OTHER_KEYS = [
    "MODEL_DIR",
    "SERVED_NAME",
    "PROFILE",
    "PORT",
    "SERVICE_SCOPE",
    "GPU_DEVICES",
    "TP_SIZE",
    "PP_SIZE",
    "START_TIMEOUT",
    "LOG_DIR",
    "RUNTIME_ROOT",
    "REASONING_PARSER",
    "TOOL_CALL_PARSER",
    "ENABLE_AUTO_TOOL_CHOICE",
    "CUSTOM_ALL_REDUCE_MODE",
]
_FLAGS = {f"--{key.lower().replace('_', '-')}": key for key in (*_PROFILE_KEYS, *_OTHER_KEYS)}
_GUESSES = {"fp8": "fp8", "gptq": "gptq_marlin", "awq": "awq_marlin", "quark": "quark"}


def die(message: str) -> NoReturn:
    sys.exit(f"ERROR: {message}")


def read_settings(root: Path, words: list[str]) -> dict[str, str]:
    """The command line comes before the environment, and that before the profile."""
    given, rest = dict(os.environ), iter(words)
    for word in rest:
        flag, joined, value = word.partition("=")
        if not flag.startswith("--"):
            die(f"Unknown positional argument: {word}")
        if flag != "--set" and flag not in _FLAGS:
            die(f"Unknown option: {flag}")
        value = value if joined else next(rest, None) or die(f"Option {flag} expects a value.")
        key, value = value.split("=", 1) if flag == "--set" else (_FLAGS[flag], value)
        given[key] = value
    profile = root / "profiles" / f"{given.get('PROFILE', '').removesuffix('.env')}.env"
    lines = profile.read_text().split() if profile.is_file() else []  # a missing one is passed over
    return {key: value for key, value in (dict(line.split("=", 1) for line in lines) | given).items() if value}


def check(settings: dict[str, str]) -> None:
    if not Path(settings.get("MODEL_DIR", "/nonexistent")).is_dir():
        die("Model directory does not exist.")
    devices, sizes = settings["GPU_DEVICES"].split(","), (settings["TP_SIZE"], settings.get("PP_SIZE", "1"))
    if not all(re.fullmatch("[1-9][0-9]*", size) for size in sizes):
        die("TP_SIZE and PP_SIZE must be positive integers.")
    if len(devices) != int(sizes[0]) * int(sizes[1]):
        die("selected GPU count must equal TP_SIZE x PP_SIZE.")
    if not all(map(str.isdigit, devices)) or len(set(devices)) < len(devices):
        die("GPU_DEVICES must contain unique numeric GPU indices.")
    if "CUSTOM_ALL_REDUCE_MODE" in settings and "DISABLE_CUSTOM_ALL_REDUCE" in settings:
        die("CUSTOM_ALL_REDUCE_MODE cannot be combined with DISABLE_CUSTOM_ALL_REDUCE.")
    if settings.get("MODE", "fast") not in ("safe", "normal", "fast", "aggressive"):
        die("MODE must be safe, normal, fast, or aggressive.")
    if settings.get("SPECULATIVE_METHOD", "none") not in ("none", "mtp", "dflash"):
        die("SPECULATIVE_METHOD is not supported by launcher shortcuts.")


def load(root: Path, runtime: Path, settings: dict[str, str]) -> None:
    """What its server trips over as it starts."""
    extensions = settings.get("TORCH_EXTENSIONS_DIR", runtime / ".deps/FlashQLA-SM70-SM75/.torch_extensions")
    flashinfer = Path(settings.get("FLASHINFER_WORKSPACE_BASE", root), ".cache/flashinfer")
    for cache in (root / "triton-cache", root / "torchinductor-cache", flashinfer, Path(extensions)):
        cache.mkdir(parents=True, exist_ok=True)
        (cache / "lock").touch()
    folder = settings["MODEL_DIR"]
    asked = settings.get("QUANTIZATION") or next((_GUESSES[word] for word in _GUESSES if word in folder.lower()), "")
    config = json.loads(Path(folder, "config.json").read_bytes()).get("quantization_config") or {}
    if asked and asked.removesuffix("_marlin") != config.get("quant_method"):
        sys.exit(f"ValueError: the model's config does not match the quantization argument ({asked}).")


def main() -> None:
    """It leaves the server running in a session of its own, and exits."""
    root = Path(sys.argv[1])
    settings = read_settings(root, sys.argv[2:])
    check(settings)
    logs = Path(settings.get("LOG_DIR", root / "run-logs"))
    logs.mkdir(exist_ok=True)
    load(root, Path(settings.get("RUNTIME_ROOT", root)), settings)
    with (logs / "vllm-lab.log").open("w") as log:
        if pid := os.fork():
            (logs / "vllm-lab.pid").write_text(str(pid))
            return
        os.setsid()
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    os.environ["CUDA_VISIBLE_DEVICES"] = settings["GPU_DEVICES"]
    group, folder = int(settings["TP_SIZE"]), Path(settings["MODEL_DIR"])
    own_kernel = group == 2 and settings.get("DISABLE_CUSTOM_ALL_REDUCE") != "1"
    engine.serve_folder(
        folder,
        settings.get("SERVED_NAME", folder.name),
        "0.0.0.0" if settings.get("SERVICE_SCOPE") == "lan" else "127.0.0.1",
        int(settings.get("PORT", 8000)),
        group * int(settings.get("PP_SIZE", 1)),
        corrupt=engine.all_reduce_is_corrupt(group, fast_kernel=own_kernel),
    )
