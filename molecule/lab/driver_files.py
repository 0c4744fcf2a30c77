"""The files of a stand-in NVIDIA driver: its source tree and its userspace."""

from pathlib import Path

from .host import link, run, write
from .nvml import libnvidia_ml

STANDINS = Path(__file__).with_name("standins")
LIBRARIES = Path("usr/lib/x86_64-linux-gnu")
# This version's source compiles for the lab's last kernel too.
ADAPTED = "615.78.08"
MODULES = ("nvidia", "nvidia-modeset", "nvidia-drm", "nvidia-uvm", "nvidia-peermem")


def source_tree(version: str, *, patched: bool) -> dict[str, str]:
    """A tiny tree shaped like open-gpu-kernel-modules, by path."""
    fork = STANDINS / "fork"
    files = {str(path.relative_to(fork)): path.read_text() for path in sorted(fork.rglob("*")) if path.is_file()}
    files |= {f"kernel-open/{module}/module.c": '#include "nv-modinfo.h"\n' for module in MODULES[1:]}
    if version == ADAPTED:
        source = files["kernel-open/nvidia/nv-pci.c"]
        files["kernel-open/nvidia/nv-pci.c"] = source[: source.index("const int nv_resize_result_bytes")]
    # The comment gives each release a srcversion of its own.
    files["kernel-open/nvidia/nv-pci.c"] += f"/* {version}{' with P2P' * patched} */\n"
    files["version.mk"] = f"NVIDIA_VERSION = {version}\n"
    files["kernel-open/version.mk"] = f"{files['version.mk']}P2P_PATCH = {int(patched)}\n"
    return files


def write_dkms_source(folder: Path, package: str, version: str, *, flavour: str) -> None:
    """The stock driver as NVIDIA and Debian ship it, with a prebuilt core. Modules are named after the package."""
    for name, text in source_tree(version, patched=False).items():
        write(folder / name, text)
    cores = ["kernel-open/nvidia/nv-kernel.o_binary", "kernel-open/nvidia-modeset/nv-modeset-kernel.o_binary"]
    run(["make", *cores, "NV_BUILD_USER=dvs-builder", "NV_BUILD_HOST=localhost", f"FLAVOUR={flavour}"], cwd=folder)
    lines = [f"PACKAGE_NAME={package}", f"PACKAGE_VERSION={version}", "AUTOINSTALL=yes"]
    lines.append("MAKE[0]=\"'make' -j2 -C kernel-open modules KERNEL_UNAME=${kernelver}\"")
    for number, module in enumerate(MODULES):
        lines.append(f"BUILT_MODULE_NAME[{number}]={module}")
        lines.append(f"DEST_MODULE_NAME[{number}]={module.replace('nvidia', package)}")
        lines.append(f"BUILT_MODULE_LOCATION[{number}]=kernel-open")
        lines.append(f"DEST_MODULE_LOCATION[{number}]=/updates/dkms")
    write(folder / "dkms.conf", "\n".join([*lines, ""]))


def write_userspace(root: Path, version: str, libcuda: Path) -> None:
    """Libraries, programs and firmware, where an installer puts them."""
    for name, built in (("libnvidia-ml", libnvidia_ml(version)), ("libcuda", libcuda)):
        library = root / LIBRARIES / f"{name}.so.{version}"
        write(library, built.read_bytes(), 0o755)
        link(library.with_name(f"{name}.so.1"), library)
    write(root / "usr/bin/nvidia-smi", (STANDINS / "nvidia_smi.py").read_bytes(), 0o755)
    for program in ("nvidia-persistenced", "nvidia-modprobe"):
        write(root / "usr/bin" / program, (STANDINS / "installer" / program).read_bytes(), 0o755)
    for firmware in ("gsp_ga10x.bin", "gsp_tu10x.bin"):
        write(root / "usr/lib/firmware/nvidia" / version / firmware, f"Stand-in firmware {version}\n")
