"""The initramfs, which can hold a module or a modprobe setting that the disk no longer has."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from ..commands import find_program, run
from ..errors import RigError
from ..observe.files import read_text
from . import config, kernels, layout


@dataclass(frozen=True)
class Tool:
    rebuild: tuple[str, ...]
    lister: str


# Where Ubuntu uses dracut, dracut's package brings an update-initramfs of its own.
_TOOLS = (
    Tool(("update-initramfs", "-u", "-k", "{kernel}"), "lsinitramfs"),
    Tool(("update-initramfs", "-u", "-k", "{kernel}"), "lsinitrd"),
    Tool(("mkinitcpio", "--preset", "{pkgbase}"), "lsinitcpio"),
    Tool(("dracut", "--force", "{image}", "{kernel}"), "lsinitrd"),
)
_IMAGES = ("initrd.img-{kernel}", "initramfs-{kernel}.img", "initramfs-{pkgbase}.img", "*/{kernel}/initrd")


def pkgbase_of(kernel: str) -> str:
    """Arch's name for a kernel: linux, linux-lts."""
    return read_text(layout.KERNELS / kernel / "pkgbase") or "linux"


def image_of(kernel: str) -> Path | None:
    names = (name.format(kernel=kernel, pkgbase=pkgbase_of(kernel)) for name in _IMAGES)
    return next((image for name in names for image in layout.BOOT.glob(name)), None)


def is_stale(kernel: str) -> bool:
    image = image_of(kernel)
    inputs = (path for path in (config.MODPROBE, *kernels.resolved(kernel)) if path.exists())
    # /boot may be FAT, whose clock ticks every two seconds.
    return image is not None and any(path.stat().st_mtime > image.stat().st_mtime + 2 for path in inputs)


def rebuild(kernel: str) -> None:
    """Make it again, and see that any of the driver's modules in it are those that the disk resolves to."""
    image = image_of(kernel)
    if image is None:
        return
    tool = next((tool for tool in _TOOLS if find_program(tool.rebuild[0]) and find_program(tool.lister)), None)
    if tool is None:
        raise RigError(f"{image} must be rebuilt, but none of initramfs-tools, dracut and mkinitcpio is installed.")
    run(*(word.format(kernel=kernel, pkgbase=pkgbase_of(kernel), image=image) for word in tool.rebuild))
    if strays := strays_in(run(tool.lister, image), kernel):
        raise RigError(
            f"{image} still holds {', '.join(strays)}, which would load in place of the installed driver. "
            "Remove the initramfs hook or setting that copies it in."
        )


def strays_in(listing: str, kernel: str) -> list[str]:
    # Some tools store the modules uncompressed.
    chosen = {str(file.relative_to(layout.KERNELS)).partition(".ko")[0] for file in kernels.resolved(kernel)}
    held = (word.partition("lib/modules/")[2] for word in listing.split() if kernels.module_in(Path(word).name))
    return [path for path in held if path and path.partition(".ko")[0] not in chosen]
