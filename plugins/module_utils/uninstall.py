"""Taking gpurig off a rig. The models stay, and the rig gets back the driver that it had."""

from __future__ import annotations

import grp
import pwd
from dataclasses import dataclass
from pathlib import Path

from . import paths, uninstall_packages
from .commands import attempt, run
from .driver import dkms, switch
from .driver.record import load_state
from .managed import snapshot
from .rig import Rig
from .watch.record import load_watch

_ACCOUNTS = ("gpurig", "gpurig-gateway")


@dataclass(frozen=True)
class Leftovers:
    """All that gpurig has on a rig."""

    units: tuple[str, ...]
    driver: tuple[str, ...]
    files: tuple[str, ...]
    accounts: tuple[str, ...]
    packages: tuple[str, ...]
    folders: tuple[str, ...]

    @property
    def lines(self) -> list[str]:
        return [f"remove {kind}: {' '.join(names)}" for kind, names in vars(self).items() if names]


def find() -> Leftovers:
    state = load_state()
    units = snapshot.unit_states(snapshot.managed_units())
    links = paths.UNITS.glob(f"*.wants/{snapshot.UNIT_PREFIX}*")
    own = (paths.CONFIG, paths.SOFTWARE, paths.RUNTIME, *paths.CACHE.parent.glob("gpurig*"))
    stored = (path for path in sorted(paths.STATE.glob("*")) if path != paths.MODELS)
    return Leftovers(
        units=tuple(name for name, unit in units.items() if unit.exists or unit.active),
        driver=(state.current.build.label,) if state.current else tuple(sorted(dkms.versions())),
        files=tuple(map(str, (*filter(Path.exists, [load_watch().metrics_path]), *snapshot.managed_files(), *links))),
        accounts=tuple(user.pw_name for user in pwd.getpwall() if user.pw_name in _ACCOUNTS and _is_ours(user)),
        packages=uninstall_packages.find(),
        folders=tuple(str(path) for path in (*own, *stored) if path.exists()),
    )


def _is_ours(user: pwd.struct_passwd) -> bool:
    """An owner may well have called their own login gpurig."""
    return user.pw_gecos.startswith("gpurig ") and user.pw_shell.endswith("nologin")


def remove(rig: Rig, found: Leftovers) -> tuple[str, ...]:
    """Returns the packages that stay because something else has come to need them.

    The records go last, so a run that is killed can be run again.
    """
    if found.units:
        run("systemctl", "stop", "--", *found.units)
    switch.remove(rig)
    for file in map(Path, found.files):
        file.unlink(missing_ok=True)
    run("systemctl", "daemon-reload")
    attempt("systemctl", "reset-failed", f"{snapshot.UNIT_PREFIX}*")
    for account in found.accounts:
        run("userdel", account)
        if any(group.gr_name == account for group in grp.getgrall()):
            run("groupdel", account)
    kept = uninstall_packages.remove(found.packages)
    for folder in find().folders:
        run("rm", "--recursive", "--force", "--one-file-system", folder)
    for empty in (*paths.RUNTIME.parent.glob("gpurig-*"), paths.STATE):
        attempt("rmdir", empty)
    return kept
