"""Other distributions' programs on a Debian 13 rig, with small packages that have those distributions' names."""

import subprocess
from pathlib import Path

from ..container import Container
from ..image import KERNELS

_HERE = Path(__file__).parent
_IN_RIG = "/usr/lib/lab/distros"


def run_script(rig: Container, name: str, *arguments: str) -> None:
    """Run one of the scripts in guest/ on a rig that was made with `debian=13`."""
    files = subprocess.run(
        ["tar", "-c", "guest", "packages.py", "repository.py"], cwd=_HERE, capture_output=True, check=True
    )
    unpack = f"mkdir -p {_IN_RIG} && tar -x --no-same-owner -C {_IN_RIG}"
    subprocess.run([*rig.ssh.argv(), unpack], input=files.stdout, check=True)
    mirror = rig.folder.load().variables["lab_driver_mirror"]
    environment = f"DRIVER_MIRROR={mirror} FIRST_KERNEL={KERNELS['first']} DEBIAN_FRONTEND=noninteractive LC_ALL=C"
    rig.run(f"cd {_IN_RIG}/guest && {environment} PYTHONPATH=/usr/lib/lab sh -eu {name}.sh {' '.join(arguments)}")


def turn_into(rig: Container, distribution: str) -> None:
    """`ubuntu`, `fedora` or `arch`, with no NVIDIA driver and no build tools. A newer kernel is in its repository."""
    run_script(rig, distribution)
    rig.reboot()
