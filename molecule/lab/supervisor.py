"""Runs one container, as root: `python -m lab.supervisor FOLDER MIRROR PUBLIC_KEY [OWNER_PID]`.

It returns once the rig is powered on, and goes on in the background until the rig powers off, the order `off`
comes or the owner ends. All its mounts are in a namespace of its own, and vanish with it.
"""

import fcntl
import os
import select
import shutil
import sys
from dataclasses import replace
from pathlib import Path

from . import network, nspawn
from .boot import boot
from .hardware import procfs, sysfs
from .hardware.state import IN_RIG, write_state
from .host import run, write
from .layout import Folder
from .machine import Machine
from .spec import parse

_REBOOT = 133  # nspawn's exit status when the container asks for one
_DISPLAY_MANAGER = "[Service]\nExecStart=/bin/sleep infinity\n[Install]\nAlias=display-manager.service\n"


class _Supervisor:
    def __init__(self, folder: Folder, key: Path, owner: str | None) -> None:
        self.folder, self.key = folder, key
        self.root, self.state = folder.path / "root", folder.path / "state"
        self.cgroup = folder.path / "cgroup" / f"gpurig-lab-{os.getpid()}"
        self.control = os.open(folder.control, os.O_RDWR)
        fcntl.flock(self.control, fcntl.LOCK_EX)
        self.owner = [os.pidfd_open(int(owner))] if owner else []

    def mount(self) -> None:
        setup, work = self.folder.load(), self.folder.path / "work"
        shutil.rmtree(work, ignore_errors=True)
        for path in (self.folder.upper, work, self.root, self.state, self.cgroup.parent):
            path.mkdir(exist_ok=True)
        nspawn.private_mounts(self.cgroup.parent)
        run(["mount", "-t", "tmpfs", "-o", "mode=755", "none", self.state])
        lower = ":".join([*setup.layers, f"{setup.image}/root"])
        options = f"lowerdir={lower},upperdir={self.folder.upper},workdir={work},volatile,index=off"
        run(["mount", "-t", "overlay", "-o", options, "overlay", self.root])

    def power_on(self) -> None:
        """Work out what this boot shows, from the rig's description and from what is on its disk."""
        setup = self.folder.load()
        rig = parse(setup.rig)
        certificates = [bytes.fromhex(certificate) for certificate in setup.certificates]
        machine = Machine(rig, boot(self.root, rig, menu_choice=setup.menu_choice, certificates=certificates))
        if setup.menu_choice:
            self.folder.save(replace(setup, menu_choice=None))
        run(["find", self.state, "-mindepth", "1", "-delete"])
        write_state(machine, self.state)
        write(self.root / "usr/lib/lab/release", machine.boot.kernel)
        write(self.root / "usr/lib/lab/virtualization", rig.virtualization)
        if rig.desktop:
            write(self.root / "usr/lib/systemd/system/lightdm.service", _DISPLAY_MANAGER)
            run(["chroot", self.root, "systemctl", "enable", "lightdm.service"])

    def _binds(self) -> list[str]:
        (self.state / "sys/devices/system").mkdir()
        binds = [(self.state, IN_RIG), (self.state / "kmsg", Path("/dev/kmsg")), (self.key, Path("/dev/lab-key"))]
        binds += [(self.state / "sys" / name, Path("/sys", name)) for name in sysfs.FOLDERS]
        # nspawn looks up the source of a bind below /proc inside the container.
        binds += [(IN_RIG / "proc" / name, Path("/proc", name)) for name in procfs.BOUND]
        return [*(f"--bind={source}:{target}" for source, target in binds), "--bind-ro=/sys/devices/system"]

    def run_until_down(self) -> bool:
        """Says whether the rig is to boot again."""
        options = ["--capability=CAP_NET_ADMIN", *self._binds()]  # the network is its own, though not made by nspawn
        with nspawn.running(self.root, self.cgroup, options) as container:
            ended = os.pidfd_open(container.pid)
            try:
                ready = select.select([ended, self.control, *self.owner], [], [])[0]
                if self.control in ready:
                    return os.read(self.control, 64) == b"reset"
                return ended in ready and container.wait() == _REBOOT
            finally:
                os.close(ended)


def main(path: str, mirror: str, key: str, owner: str | None = None) -> None:
    os.umask(0o022)
    folder = Folder(Path(path))
    started, announce = os.pipe()
    if os.fork():
        os.close(announce)
        sys.exit(0 if os.read(started, 1) else 1)
    os.setsid()
    with folder.log.open("a") as log:
        for stream in (1, 2):
            os.dup2(log.fileno(), stream)
    supervisor = _Supervisor(folder, Path(key), owner)
    supervisor.mount()
    supervisor.power_on()
    port = network.isolate(Path(mirror), Path(folder.load().image, "upstream").read_text())
    write(folder.port, str(port))
    write(folder.pid, str(os.getpid()))
    os.write(announce, b"1")
    while supervisor.run_until_down():
        supervisor.power_on()


if __name__ == "__main__":
    main(*sys.argv[1:])
