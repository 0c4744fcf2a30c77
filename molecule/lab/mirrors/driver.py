"""NVIDIA's driver: tiny source repositories, stand-in .run installers, and Debian's packaged driver."""

import hashlib
import io
import json
import tarfile
from functools import partial
from pathlib import Path
from typing import Any

from .. import cuda, driver_files
from ..driver_files import STANDINS, source_tree, write_dkms_source, write_userspace
from ..git import publish_repository
from ..host import cached, digest, ensure_packages, link, remove, write
from ..packaged import write_repository

# By GitHub owner: each branch's name is that of a release in the product's table.
REPOSITORIES = {
    "aikitoria": ("615.71.09-p2p", "615.78.08-p2p", "610.57.04-p2p-v3"),
    "Duanyll": ("615.71.09-p2p-48g",),
    "NVIDIA": ("615.71.09", "615.78.08"),
}
_REPOSITORY = "open-gpu-kernel-modules"


def publish(folder: Path, url: str) -> dict[str, Any]:
    libcuda = cuda.libraries() / "libcuda.so.1"
    sources = (Path(__file__), Path(driver_files.__file__), STANDINS.with_name("packaged.py"), STANDINS, libcuda)
    built = cached("driver", digest(*sources), partial(_build, libcuda))
    # The folder's name changes with its content, so a rig that is running keeps what its checksums describe.
    if not (folder / built.name).exists():
        link(folder / built.name, built)
    base = f"{url}/{built.name}"
    repositories = {f"https://github.com/{owner}/{_REPOSITORY}": f"{base}/{owner}" for owner in REPOSITORIES}
    return {
        "rig_mirrors": {**repositories, "https://download.nvidia.com/XFree86/Linux-x86_64/": f"{base}/installers/"},
        "rig_driver_releases": json.loads((built / "releases.json").read_text()),
        "lab_driver_mirror": base,
    }


def _build(libcuda: Path, folder: Path) -> None:
    ensure_packages("make", "gcc")
    releases: dict[str, dict[str, str]] = {}
    checksums: dict[str, str] = {}
    for owner, names in REPOSITORIES.items():
        versions = {name: name.partition("-")[0] for name in names}
        trees = {name: source_tree(version, patched="p2p" in name) for name, version in versions.items()}
        commits = publish_repository(folder / f"{owner}.git", trees)
        for name, version in versions.items():
            if version not in checksums:
                checksums[version] = _write_installer(folder, version, libcuda)
            releases[name] = {"commit": commits[name], "checksum": checksums[version]}
    write(folder / "releases.json", json.dumps(releases))
    write_repository(folder / "packaged", libcuda)


def _write_installer(folder: Path, version: str, libcuda: Path) -> str:
    """Returns its checksum."""
    tree = folder / "tree"
    write_userspace(tree, version, libcuda)
    write(tree / "usr/bin/nvidia-uninstall", (STANDINS / "installer/nvidia-uninstall").read_bytes(), 0o755)
    write_dkms_source(tree / f"usr/src/nvidia-{version}", "nvidia", version, flavour="Open Kernel Module")
    payload = io.BytesIO()
    with tarfile.open(fileobj=payload, mode="w:gz") as archive:
        for path in sorted(path for path in tree.rglob("*") if not path.is_dir()):
            archive.add(path, path.relative_to(tree))
    remove(tree)
    content = (STANDINS / "installer/install.sh").read_text().replace("@VERSION@", version).encode()
    content += payload.getvalue()
    write(folder / "installers" / version / f"NVIDIA-Linux-x86_64-{version}.run", content)
    return hashlib.sha256(content).hexdigest()
