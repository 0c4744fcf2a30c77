"""Booting a root file system with systemd-nspawn, on any host: one without systemd, or itself a container."""

import os
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from . import network
from .host import run

_CLONE_NEWNS, _CLONE_NEWCGROUP = 0x0002_0000, 0x0200_0000

# nspawn needs cgroup and PID namespaces of its own, and a /run that shows no systemd on the host. The tmpfs
# below cgroup2 is there because Linux will not mount it straight over the host's.
_ENTER = """echo $$ >"$0/cgroup.procs" && exec setpriv --pdeathsig KILL \
    unshare --mount --cgroup --pid --kill-child --mount-proc sh -ec '
        mount -t tmpfs none /sys/fs/cgroup
        mount -t cgroup2 none /sys/fs/cgroup
        mount -t tmpfs none /run
        "$@" || exit' - "$@"
"""
_OPTIONS = "--quiet --boot --machine=rig --register=no --keep-unit --console=pipe --link-journal=no --resolv-conf=off"


def private_mounts(cgroups: Path) -> None:
    """From here on this process's mounts are its own, and vanish with it. The cgroup tree is mounted at `cgroups`."""
    # Mounting cgroup2 from the host's cgroup namespace would reset the host's options for it.
    network.unshare(_CLONE_NEWNS | _CLONE_NEWCGROUP)
    run(["mount", "--make-rprivate", "/"])
    run(["mount", "-t", "cgroup2", "none", cgroups])


@contextmanager
def running(
    root: Path, cgroup: Path, options: Sequence[str], program: Sequence[str] = ("systemd-nspawn",)
) -> Iterator[subprocess.Popen[bytes]]:
    """The container, in a new cgroup. Both are gone at the end."""
    cgroup.mkdir()
    argv = ["sh", "-c", _ENTER, str(cgroup), *program, *_OPTIONS.split(), f"--directory={root}", *options]
    env = {"PATH": os.environ["PATH"], "SYSTEMD_NSPAWN_UNIFIED_HIERARCHY": "1"}
    container = subprocess.Popen(argv, stdin=subprocess.DEVNULL, env=env)
    try:
        yield container
    finally:
        container.kill()
        container.wait()
        while "populated 1" in (cgroup / "cgroup.events").read_text():
            time.sleep(0.02)
        for path, _, _ in os.walk(cgroup, topdown=False):
            Path(path).rmdir()
