"""Packs a distribution's packages, on a rig: `python3 -m distros.repository DISTRIBUTION`."""

import hashlib
import subprocess
import sys
import tempfile
from pathlib import Path

from . import packages
from .packages import Package

PARTS = Path("/var/tmp/parts")
REPOSITORY = Path("/srv/repository")


def _run(*argv: str | Path, cwd: Path | None = None) -> None:
    subprocess.run(argv, cwd=cwd, check=True)


def control_of(package: Package) -> str:
    """As dpkg and apt's index have it."""
    fields = {"Package": package.name, "Version": package.version, "Architecture": "amd64", "Maintainer": "lab"}
    relations = {"Depends": package.depends, "Provides": package.provides, "Conflicts": package.conflicts}
    fields |= {name: ", ".join(others) for name, others in relations.items() if others}
    return "".join(f"{name}: {value}\n" for name, value in fields.items()) + "Description: Stand-in\n"


def _deb(package: Package, tree: Path) -> None:
    (tree / "DEBIAN").mkdir()
    (tree / "DEBIAN/control").write_text(control_of(package))
    scripts = {
        "postinst": ("configure", package.after_install),
        "prerm": ("remove", package.before_removal),
        "postrm": ("remove", package.after_removal),
    }
    for name, (action, script) in scripts.items():
        (tree / "DEBIAN" / name).write_text(f'#!/bin/sh -e\n[ "$1" = {action} ] || exit 0\n{script}\n')
        (tree / "DEBIAN" / name).chmod(0o755)
    deb = REPOSITORY / f"{package.name}_{package.version}.deb"
    _run("dpkg-deb", "-Znone", "--build", tree, deb)
    content = deb.read_bytes()
    with (REPOSITORY / "Packages").open("a") as index:
        index.write(f"{control_of(package)}Filename: ./{deb.name}\nSize: {len(content)}\n")
        index.write(f"SHA256: {hashlib.sha256(content).hexdigest()}\n\n")


def _rpm(package: Package, tree: Path) -> None:
    version, release = package.version.split("-")
    lines = [f"Name: {package.name}", f"Version: {version}", f"Release: {release}", "Summary: Stand-in"]
    lines += ["License: none", "AutoReqProv: no"]
    lines += [*(f"Requires: {name}" for name in package.depends), *(f"Provides: {name}" for name in package.provides)]
    lines += ["%description", "Stand-in", "%install", f"cp -al {tree}/. %{{buildroot}}"]
    for section, script in (("%posttrans", package.after_install), ("%preun", package.before_removal)):
        lines += [section, script] if script else []
    files = (path for path in tree.rglob("*") if path.is_symlink() or path.is_file() or not any(path.iterdir()))
    lines += ["%files", *(f'"/{path.relative_to(tree)}"' for path in files)]
    spec = tree.with_name("package.spec")
    spec.write_text("\n".join(lines) + "\n")
    macros = (f"_topdir {tree.parent}", f"_rpmdir {REPOSITORY}", "_binary_payload w0.ufdio", "_build_id_links none")
    plain = ("__os_install_post %{nil}", "debug_package %{nil}")
    _run("rpmbuild", "-bb", "--quiet", *(f"--define={macro}" for macro in (*macros, *plain)), spec)


def _pacman(package: Package, tree: Path) -> None:
    fields = [("pkgname", package.name), ("pkgbase", package.name), ("pkgver", package.version), ("arch", "x86_64")]
    fields += [*(("depend", name) for name in package.depends), *(("provides", name) for name in package.provides)]
    (tree / ".PKGINFO").write_text("".join(f"{name} = {value}\n" for name, value in fields))
    scripts = {"post_install": package.after_install, "post_remove": package.after_removal}
    (tree / ".INSTALL").write_text("".join(f"{name}() {{ {script or ':'}; }}\n" for name, script in scripts.items()))
    file = REPOSITORY / f"{package.name}-{package.version}-x86_64.pkg.tar.zst"
    _run("tar", "--create", "--zstd", "--file", file, *sorted(path.name for path in tree.iterdir()), cwd=tree)


def main(distribution: str) -> None:
    listed, pack = {
        "ubuntu": (packages.ubuntu, _deb),
        "fedora": (packages.fedora, _rpm),
        "arch": (packages.arch, _pacman),
    }[distribution]
    REPOSITORY.mkdir(parents=True)
    for package in listed():
        with tempfile.TemporaryDirectory(dir=PARTS) as scratch:
            tree = Path(scratch, "tree")
            tree.mkdir()
            for part in package.parts:
                _run("cp", "--archive", "--link", f"{PARTS / part}/.", tree)
            pack(package, tree)


if __name__ == "__main__":
    main(sys.argv[1])
