"""llama.cpp from source, for a machine that has CUDA's toolkit and cannot reach llama.cpp's releases."""

import os
import shutil
import tarfile
import tempfile
from pathlib import Path

from ..host import LabError, run
from . import LLAMA_BUILT, LLAMA_SOURCE

_OPTIONS = (
    "CMAKE_BUILD_TYPE=Release BUILD_SHARED_LIBS=OFF GGML_CUDA=ON CMAKE_CUDA_ARCHITECTURES=native GGML_NATIVE=OFF "
    "GGML_CUDA_NCCL=OFF LLAMA_OPENSSL=OFF LLAMA_BUILD_UI=OFF LLAMA_USE_PREBUILT_UI=OFF LLAMA_BUILD_TESTS=OFF "
    "LLAMA_BUILD_EXAMPLES=OFF"
)


def build_if_needed() -> None:
    if LLAMA_BUILT.exists() or not LLAMA_SOURCE.exists():
        return
    compiler = f"-DCMAKE_CUDA_COMPILER={_nvcc()}"
    print("Compiling llama.cpp for this card. It is done once, and takes minutes.", flush=True)
    with tempfile.TemporaryDirectory() as name:
        source = Path(name)
        with tarfile.open(LLAMA_SOURCE) as archive:
            archive.extractall(source, filter="data")
        run(["cmake", "-Bbuild", compiler, *(f"-D{option}" for option in _OPTIONS.split())], cwd=source)
        run(["cmake", "--build", "build", "--target", "llama-server", f"-j{len(os.sched_getaffinity(0))}"], cwd=source)
        run(["strip", source / "build/bin/llama-server"])
        with tarfile.open(source / LLAMA_BUILT.name, "w:xz", preset=1) as archive:
            archive.add(source / "build/bin/llama-server", "llama-server")
        LLAMA_BUILT.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(source / LLAMA_BUILT.name, LLAMA_BUILT)


def toolkit_libraries() -> list[Path]:
    """Those of this machine's toolkit that the built program loads. The release brings its own."""
    if not LLAMA_BUILT.exists():
        return []
    toolkit = _nvcc().resolve().parents[1]
    folders = (toolkit / "lib64", toolkit / "lib/x86_64-linux-gnu")  # NVIDIA's layout, and the distributions'
    return [path for folder in folders for name in ("cudart", "cublas*") for path in folder.glob(f"lib{name}.so.*")]


def _nvcc() -> Path:
    found = shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")
    if not found:
        raise LabError("The files were prepared with --from-source, and this machine has no nvcc.")
    return Path(found)
