"""What a machine would be running after booting a root file system: GRUB's choice, and the modules that resolve."""

import re
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path

from . import systemd_boot
from .hardware.procfs import PATCH_SYMBOL
from .host import LabError
from .machine import Boot, LoadedDriver
from .spec import RigSpec

_BANNER = re.compile(rb"NVIDIA UNIX [^\0\n]*Kernel Module[^\0\n]*")


def boot(root: Path, rig: RigSpec, *, menu_choice: str | None, certificates: Sequence[bytes]) -> Boot:
    """`menu_choice` is a kernel release, as someone at the console would pick it."""
    if esp := systemd_boot.partition(root):
        kernel, cmdline = systemd_boot.entry(esp, menu_choice)
    else:
        kernel, cmdline = grub_entry((root / "boot/grub/grub.cfg").read_text(), menu_choice)
    modules = _Modules(root, kernel, cmdline)
    has_cards = any(not gpu.vfio for gpu in rig.gpus)
    nouveau = has_cards and not modules.blacklisted("nouveau")
    driver = None
    if nouveau and modules.resolve("nvidia"):
        modules.log.append("NVRM: GPU is already bound to nouveau.")
    elif has_cards and not nouveau:
        driver = modules.load_nvidia(certificates if rig.secure_boot else None)
    return Boot(kernel, cmdline, driver, nouveau, tuple(certificates), tuple(modules.log), systemd_boot=bool(esp))


def grub_entry(config: str, kernel: str | None = None) -> tuple[str, str]:
    """The release and command line of the menu's default entry, or of the first for this kernel."""
    if not kernel:
        config = config[_default_entry(config) :]
    for line in re.findall(r"(?m)^\s*linux\s+(.*)", config):
        lexer = shlex.shlex(line, posix=True, punctuation_chars=";")
        lexer.whitespace_split = True
        words = [*lexer, ";"]
        image, *parameters = words[: words.index(";")]  # GRUB ends the command there
        release = image.partition("vmlinuz-")[2]
        if kernel in (None, release):
            return release, " ".join([f"BOOT_IMAGE={image}", *parameters])
    raise LabError(f"GRUB's menu has no entry for {kernel or 'any kernel'}.")


def _default_entry(config: str) -> int:
    """Where it starts. It is named by a path of ids through the submenus, and GRUB takes the first if that fails."""
    path = "".join(re.findall(r'(?m)^\s*set default="(.*)"', config)[-1:]).split(">")
    start = 0
    for depth, name in enumerate(path):
        found = re.compile(rf"(?m)^\t{{{depth}}}(menuentry|submenu) .*'{re.escape(name)}' {{").search(config, start)
        if not found:
            return 0
        start = found.start()
    return start


class _Modules:
    """Asks the rig's own kmod, so that depmod's search order and modprobe.d count as they really would."""

    def __init__(self, root: Path, kernel: str, cmdline: str) -> None:
        self.root, self.kernel, self.cmdline = root, kernel, cmdline
        self.config = [line.split(maxsplit=2) for line in self._ask("modprobe", "-S", kernel, "-c").splitlines()]
        self.log: list[str] = []

    def _ask(self, *argv: str) -> str:
        return subprocess.run(["chroot", self.root, *argv], capture_output=True, text=True).stdout

    def _info(self, path: str, field: str) -> str:
        return self._ask("modinfo", "-F", field, path).strip()

    def _directives(self, kind: str, module: str) -> list[str]:
        return ["".join(line[2:]) for line in self.config if line[:2] == [kind, module]]

    def blacklisted(self, module: str) -> bool:
        on_cmdline = ",".join(re.findall(r"(?:modprobe\.|module_)blacklist=(\S+)", self.cmdline)).split(",")
        return module in on_cmdline or bool(self._directives("blacklist", module))

    def resolve(self, module: str) -> str:
        """The file that modprobe would load. Debian's packages send it to a renamed one by an install command."""
        for command in self._directives("install", module):
            names = re.findall(r"modprobe (?:-\S+ )*([\w-]+)", command)
            module = names[-1] if names else ""
        return self._ask("modinfo", "-k", self.kernel, "-n", module).strip() if module else ""

    def options(self, module: str) -> dict[str, str]:
        words = [word for line in self._directives("options", module) for word in shlex.split(line)]
        words += re.findall(rf"(?:^| ){module}\.(\S+)", self.cmdline)
        return {name: value for name, _, value in (word.partition("=") for word in words)}

    def load_nvidia(self, trusted: Sequence[bytes] | None) -> LoadedDriver | None:
        """`trusted` holds the enrolled certificates where Secure Boot is on."""
        path = self.resolve("nvidia")
        if not path:
            return None
        if self._info(path, "vermagic").split()[:1] != [self.kernel]:
            self.log.append("nvidia: disagrees about version of symbol module_layout")
            return None
        serial = bytes.fromhex(self._info(path, "sig_key").replace(":", ""))
        if trusted is not None and not (serial and any(serial in certificate for certificate in trusted)):
            self.log.append("Loading of module with unavailable key is rejected")
            return None
        content = subprocess.run(["chroot", self.root, "xzcat", "--force", path], capture_output=True).stdout
        banner = _BANNER.search(content)
        if not banner:
            self.log.append("nvidia: Invalid module format")
            return None
        return LoadedDriver(
            banner=banner.group().decode(),
            version=self._info(path, "version"),
            patched=PATCH_SYMBOL.encode() in content,
            srcversion=self._info(path, "srcversion"),
            options=self.options("nvidia"),
            uvm_options=self.options("nvidia_uvm"),
        )
