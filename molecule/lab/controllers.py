"""What people run gpurig with, other than this checkout and its .venv."""

import asyncio
import sys
import time
from pathlib import Path

from .host import PROJECT, cached, digest, link, run
from .image import MIRROR_URL
from .mirror import MIRROR

FIRST_RELEASE = "f2f87bd"

_REQUIREMENTS = PROJECT / "requirements.txt"


def first_release() -> Path:
    """The project as it was first released, to set up rigs that have a past. It needs the clone's history."""

    def unpack(folder: Path) -> None:
        run(["git", "-C", PROJECT, "archive", "--output", folder / "release.tar", FIRST_RELEASE])
        run(["tar", "--extract", "--file=release.tar"], cwd=folder)

    return cached("release", FIRST_RELEASE, unpack)


def python(version: str) -> Path:
    """conda-forge's build of a Python that the host need not have."""
    import rattler  # a warm lab does not need it

    async def install(prefix: Path) -> None:
        found = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], [f"python {version}.*", "pip"], virtual_packages=found)
        await rattler.install(records, prefix, show_progress=False)

    return cached(f"python{version}", "", lambda prefix: asyncio.run(install(prefix))) / "bin/python"


def newest_ansible() -> Path:
    """The bin folder of this week's newest ansible-core, with nothing else but gpurig's requirements."""

    def install(folder: Path) -> None:
        run([python("3.14"), "-m", "venv", folder])
        run([folder / "bin/pip", "install", "--requirement", _REQUIREMENTS])

    return cached("ansible", digest(_REQUIREMENTS) + time.strftime("%G-%V"), install) / "bin"


def publish_requirements() -> str:
    """Put gpurig's requirements in the mirror, for a Debian 12 rig that is its own controller. Returns their URL."""
    download = [sys.executable, "-m", "pip", "download", "--python-version=3.11", "--only-binary=:all:"]
    wheels = cached("controller", digest(_REQUIREMENTS), lambda to: run([*download, "-r", _REQUIREMENTS, "-d", to]))
    link(MIRROR / "controller", wheels)
    return f"{MIRROR_URL}/controller/"
