"""Which of the packages that gpurig added go at an uninstall."""

from __future__ import annotations

from collections.abc import Sequence
from fnmatch import fnmatchcase

from .commands import attempt
from .driver import layout
from .driver.native import MANAGERS, Manager
from .managed import packages

# Headers can bring a kernel with them, and the rig may be running it by now.
_KERNELS = ("linux-image*", "linux-modules*", "proxmox-kernel*", "kernel-[0-9cm]*", "kernel")
_FOR_DKMS = ("dkms*", "*headers*", "kernel-devel*", "gcc*", "make*")


def find() -> tuple[str, ...]:
    """Those that gpurig added and that are still installed."""
    return tuple(sorted(packages.installed().intersection(packages.added())))


def remove(added: Sequence[str]) -> tuple[str, ...]:
    """Returns those that stay."""
    in_use = [*_KERNELS]
    if "dkms" in added and any(layout.DKMS_TREE.glob("*/*/source")):
        in_use += _FOR_DKMS
    if attempt("systemctl", "is-enabled", "nginx.service").returncode == 0:  # gpurig leaves it disabled
        in_use.append("nginx*")
    going = [name for name in added if not any(fnmatchcase(name, pattern) for pattern in in_use)]
    if going:
        manager = MANAGERS[packages.family()]
        going = unneeded(manager, going)
        if going:
            manager.remove(going)
    return tuple(name for name in added if name not in going)


def unneeded(manager: Manager, names: Sequence[str]) -> list[str]:
    """Those that can go without taking any other package with them."""
    going = list(names)
    while going and manager.dependents(going):
        free = _free_of(manager, going, set(going))
        going = free if len(free) < len(going) else []  # each could go alone, but not all together
    return going


def _free_of(manager: Manager, names: list[str], going: set[str]) -> list[str]:
    """By halves, since each question to the package manager takes a second."""
    if going.issuperset(manager.dependents(names)):
        return names
    half = len(names) // 2
    return _free_of(manager, names[:half], going) + _free_of(manager, names[half:], going) if half else []
