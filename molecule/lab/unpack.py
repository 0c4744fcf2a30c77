"""Debian's programs, unpacked rather than installed: installing them would start a server on this host."""

import subprocess
from pathlib import Path

from .host import as_root, cached, run


def unpacked(package: str, formerly_in: str | None = None) -> Path:
    def unpack(folder: Path) -> None:
        subprocess.run(as_root("apt-get", "update"), capture_output=True)
        known = run(["apt-cache", "search", "--names-only", f"^{package}$"])
        name = formerly_in if formerly_in and not known else package
        subprocess.run(["apt-get", "-qq", "download", name], cwd=folder, check=True)
        run(["dpkg-deb", "--extract", next(folder.glob("*.deb")), folder])

    return cached(package, "", unpack)
