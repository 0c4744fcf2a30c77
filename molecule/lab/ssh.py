"""SSH to a lab machine behind a loopback port."""

import socket
import subprocess
from dataclasses import dataclass
from pathlib import Path

from .host import CACHE, cached, ensure_packages, run, write

BOOT_ID = "cat /proc/sys/kernel/random/boot_id"


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def private_key() -> Path:
    """The lab's own key. Its public half lies beside it, in key.pub."""
    ensure_packages("openssh-client")
    return cached("ssh", "", lambda keys: run(["ssh-keygen", "-t", "ed25519", "-N", "", "-f", keys / "key"])) / "key"


@dataclass(frozen=True)
class Ssh:
    alias: str
    config: Path

    def configure(self, port: int) -> None:
        (CACHE / "ssh").mkdir(mode=0o700, exist_ok=True)
        options = {
            "HostName": "127.0.0.1",
            "Port": port,
            "User": "root",
            "IdentityFile": f'"{private_key()}"',
            "IdentitiesOnly": "yes",
            "KexAlgorithms": "curve25519-sha256",  # the default costs a tenth of a second
            "StrictHostKeyChecking": "no",
            "UserKnownHostsFile": "/dev/null",
            "LogLevel": "ERROR",
            "ControlMaster": "auto",
            "ControlPath": f'"{CACHE}/ssh/%p-%r"',
            "ControlPersist": 60,
        }
        write(self.config, "".join(f"{name} {value}\n" for name, value in options.items()))

    def argv(self, *options: str) -> list[str]:
        return ["ssh", "-F", str(self.config), *options, self.alias]

    def attempt(self, command: str, stdin: str = "") -> subprocess.CompletedProcess[str]:
        return subprocess.run([*self.argv(), command], input=stdin, capture_output=True, text=True)

    def run(self, command: str, stdin: str = "") -> str:
        """Run a shell command as root and return its output. A failure raises LabError."""
        return run([*self.argv(), command], stdin=stdin)

    def inventory_variables(self) -> dict[str, str]:
        return {"ansible_host": self.alias, "ansible_ssh_args": f'-F "{self.config}"'}
