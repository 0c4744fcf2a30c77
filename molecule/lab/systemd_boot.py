"""What systemd-boot would start from an EFI partition: loader entries and unified kernel images."""

import re
import tempfile
from fnmatch import fnmatchcase
from pathlib import Path

from .host import LabError, run


def partition(root: Path) -> Path | None:
    """The EFI partition, if systemd-boot is installed on it."""
    return next((root / esp for esp in ("efi", "boot", "boot/efi") if (root / esp / "EFI/systemd").is_dir()), None)


def entry(esp: Path, kernel: str | None = None) -> tuple[str, str]:
    """The release and command line of the newest entry that loader.conf's default matches, or of this kernel's."""
    files, conf = [*esp.glob("EFI/Linux/*.efi"), *esp.glob("loader/entries/*.conf")], esp / "loader/loader.conf"
    defaults = re.findall(r"(?m)^default\s+(\S+)", conf.read_text()) if conf.exists() and not kernel else []
    files = [file for file in files if defaults and fnmatchcase(file.name, defaults[-1])] or files
    entries = [_unified(file) if file.suffix == ".efi" else _plain(file) for file in files]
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
