"""What systemd-boot would start from an EFI partition: loader entries and unified kernel images."""

import re
import tempfile
from pathlib import Path

from .host import LabError, run


def partition(root: Path) -> Path | None:
    """The EFI partition, if systemd-boot is installed on it."""
    return next((root / esp for esp in ("efi", "boot", "boot/efi") if (root / esp / "EFI/systemd").is_dir()), None)


def entry(esp: Path, kernel: str | None = None) -> tuple[str, str]:
    """The release and command line of the newest kernel's entry, or of this kernel's."""
    entries = [*map(_unified, esp.glob("EFI/Linux/*.efi")), *map(_plain, esp.glob("loader/entries/*.conf"))]
    if not (suiting := [found for found in entries if kernel in (None, found[0])]):
        raise LabError(f"systemd-boot's menu has no entry for {kernel or 'any kernel'}.")
    return max(suiting, key=lambda found: [int(number) for number in re.findall(r"\d+", found[0])])


def _plain(path: Path) -> tuple[str, str]:
    version, options = (re.findall(rf"(?m)^{key}\s+(.*)", path.read_text()) for key in ("version", "options"))
    return version[0], " ".join(options)


def _unified(path: Path) -> tuple[str, str]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        run(["objcopy", "--dump-section=.linux=linux", "--dump-section=.cmdline=cmdline", path, "copy"], cwd=folder)
        kernel, cmdline = ((folder / name).read_text().rstrip("\0").split() for name in ("linux", "cmdline"))
    return kernel[-1], " ".join(cmdline)  # a stand-in kernel is a line that ends in its release
