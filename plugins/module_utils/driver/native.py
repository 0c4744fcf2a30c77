"""Saving, removing and restoring a driver's packages with the distribution's own tools."""

from __future__ import annotations

import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from ..commands import attempt, run
from ..errors import RigError
from ..managed.packages import APT, ENVIRONMENT, finish_configuring, installed
from .platforms import driver_packages_among


@dataclass(frozen=True)
class Marks:
    """What the package manager knew beyond the packages' files."""

    automatic: tuple[str, ...] = ()  # installed only as a dependency
    held: tuple[str, ...] = ()


class Manager(Protocol):
    def driver_packages(self) -> tuple[str, ...]: ...

    def dependents(self, names: Sequence[str]) -> tuple[str, ...]:
        """Other packages that cannot stay without these."""

    def settings_files(self, names: Sequence[str]) -> tuple[Path, ...]:
        """Those that removal would delete, though the owner may have edited them."""

    def save(self, names: Sequence[str], folder: Path) -> Marks: ...

    def remove(self, names: Sequence[str]) -> None:
        """Only these: what came in as their dependency stays, and is kept from being cleaned away later."""

    def restore(self, folder: Path, marks: Marks) -> None:
        """With no network."""


def _bare(names: Sequence[str]) -> set[str]:
    """As apt prints them: only a foreign architecture is named."""
    return {name.removesuffix(":amd64") for name in names}


class Apt:
    _GET = (*APT, "--allow-change-held-packages")
    # With no sources apt cannot reach for the network, and with no cache file it does not remember that.
    _OFFLINE = ("Etc::SourceList=/dev/null", "Etc::SourceParts=/dev/null", "Cache::pkgcache=", "Cache::srcpkgcache=")

    def driver_packages(self) -> tuple[str, ...]:
        """Also those of which only settings remain: these can tell modprobe to load another module."""
        rows = run("dpkg-query", "-W", "-f", "${db:Status-Status} ${binary:Package}\n").splitlines()
        present = (row.split()[1] for row in rows if not row.startswith("not-installed"))
        return driver_packages_among("debian", present)

    def _would_remove(self, *arguments: str) -> set[str]:
        return set(re.findall(r"^Remv (\S+)", run(*self._GET, "--simulate", *arguments), re.MULTILINE))

    def dependents(self, names: Sequence[str]) -> tuple[str, ...]:
        return tuple(sorted(self._would_remove("remove", *names) - _bare(names)))

    def _orphaned_by(self, names: Sequence[str]) -> set[str]:
        return self._would_remove("remove", "--autoremove", *names) - self._would_remove("autoremove") - _bare(names)

    def settings_files(self, names: Sequence[str]) -> tuple[Path, ...]:
        listed = run("dpkg-query", "-W", "-f", "${Conffiles}\n", *names)
        return tuple(map(Path, re.findall(r"^ (/\S+)", listed, re.MULTILINE)))

    def save(self, names: Sequence[str], folder: Path) -> Marks:
        for name in names:
            status, version = run("dpkg-query", "-W", "-f", "${db:Status-Status} ${Version}", name).split()
            # The archive moves on, but the installed files can still be packed up again.
            if status != "config-files" and attempt("apt-get", "download", f"{name}={version}", cwd=folder).returncode:
                run("dpkg-repack", "--deb-option=-z1", name, cwd=folder)
        automatic = run("apt-mark", "showauto", *names).split()
        held = run("apt-mark", "showhold", *names).split()
        return Marks((*automatic, *sorted(self._orphaned_by(names))), tuple(held))

    def remove(self, names: Sequence[str]) -> None:
        finish_configuring()
        # Else the next autoremove takes DKMS, the headers, the X server or the container toolkit.
        if orphans := self._orphaned_by(names):
            run("apt-mark", "manual", *orphans)
        run(*self._GET, "-o", "APT::Get::AutomaticRemove=false", "purge", *names, env=ENVIRONMENT)

    def restore(self, folder: Path, marks: Marks) -> None:
        finish_configuring()
        offline = (f"-oDir::{setting}" for setting in self._OFFLINE)
        quietly = ("--no-install-recommends", "--no-remove", "--allow-downgrades", "-oDPkg::Options::=--force-confold")
        run(*self._GET, *offline, *quietly, "install", *sorted(folder.glob("*.deb")), env=ENVIRONMENT)
        for mark, names in (("auto", marks.automatic), ("hold", marks.held)):
            if names:
                attempt("apt-mark", mark, *names)  # some may have been removed since


class Dnf:
    _DNF = ("dnf", "-y", "--setopt=disable_excludes=*")

    def driver_packages(self) -> tuple[str, ...]:
        return driver_packages_among("redhat", set(run("rpm", "-qa", "--qf", "%{NAME}\n").split()))

    def dependents(self, names: Sequence[str]) -> tuple[str, ...]:
        refusals = attempt("rpm", "--erase", "--allmatches", "--test", *names).stderr
        return tuple(sorted(set(re.findall(r"is needed by \(installed\) (\S+)", refusals))))

    def settings_files(self, names: Sequence[str]) -> tuple[Path, ...]:
        return tuple(Path(line) for line in run("rpm", "-q", "--configfiles", *names).splitlines() if line[:1] == "/")

    def save(self, names: Sequence[str], folder: Path) -> Marks:
        # akmods makes these on the rig, from the akmod package that is saved with the rest.
        packages = [name for name in run("rpm", "-q", *names).split() if not re.match(r"kmod-nvidia-\d+\.\d+\.", name)]
        run(*self._DNF, "download", f"--destdir={folder}", *packages)
        return Marks()

    def remove(self, names: Sequence[str]) -> None:
        run(*self._DNF, "--disablerepo=*", "--setopt=clean_requirements_on_remove=False", "remove", *names)

    def restore(self, folder: Path, marks: Marks) -> None:
        run(*self._DNF, "--disablerepo=*", "install", *sorted(folder.glob("*.rpm")))


class Pacman:
    _CACHE = Path("/var/cache/pacman/pkg")

    def driver_packages(self) -> tuple[str, ...]:
        return driver_packages_among("arch", installed())

    def dependents(self, names: Sequence[str]) -> tuple[str, ...]:
        going = run("pacman", "--remove", "--cascade", "--print-format=%n", *names).split()
        return tuple(sorted(set(going).difference(names)))

    def settings_files(self, names: Sequence[str]) -> tuple[Path, ...]:
        return ()  # pacman keeps an edited one as .pacsave

    def save(self, names: Sequence[str], folder: Path) -> Marks:
        for package in run("pacman", "--query", *names).splitlines():
            files = list(self._CACHE.glob(package.replace(" ", "-") + "-*.pkg.tar.*"))
            if not files:
                raise RigError(
                    f"{package} is not in {self._CACHE}, so it cannot be saved for a rollback. Put it there."
                )
            for file in files:
                shutil.copy(file, folder)
        return Marks(tuple(attempt("pacman", "--query", "--quiet", "--deps", *names).stdout.split()))

    def remove(self, names: Sequence[str]) -> None:
        run("pacman", "--remove", "--noconfirm", *names)

    def restore(self, folder: Path, marks: Marks) -> None:
        files = (file for file in sorted(folder.glob("*.pkg.tar.*")) if file.suffix != ".sig")
        run("pacman", "--upgrade", "--needed", "--noconfirm", *files)
        if marks.automatic:
            run("pacman", "--database", "--asdeps", *marks.automatic)


MANAGERS: dict[str, Manager] = {"debian": Apt(), "redhat": Dnf(), "arch": Pacman()}
