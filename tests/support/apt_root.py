"""The real apt and dpkg-query on a made-up package database. Nothing here installs or removes anything."""

from lab.distros.repository import control_of
from lab.host import write


def use_apt_root(root, monkeypatch, installed, available=(), automatic=()):
    """Those `available` are in the index of a source."""
    write(root / "dpkg/status", "".join(f"Status: install ok installed\n{control_of(one)}\n" for one in installed))
    marks = (f"Package: {name}\nArchitecture: amd64\nAuto-Installed: 1\n\n" for name in automatic)
    write(root / "var/lib/apt/extended_states", "".join(marks))
    write(root / "etc/apt/sources.list", "deb [trusted=yes] copy:/archive ./\n")
    index = "".join(f"{control_of(one)}Filename: ./{one.name}.deb\nSize: 1\n\n" for one in available)
    write(root / "var/lib/apt/lists/_archive_._Packages", index)
    for folder in ("etc/apt/apt.conf.d", "etc/apt/preferences.d", "var/cache/apt/archives/partial", "dpkg/updates"):
        (root / folder).mkdir(parents=True, exist_ok=True)
    settings = {"Dir": root, "Dir::State::status": root / "dpkg/status", "Dir::Bin::dpkg": "/bin/false"}
    settings |= {"APT::Architecture": "amd64", "Acquire::Retries": 0, "Acquire::http::Proxy": "DIRECT"}
    write(root / "apt.conf", "".join(f'{name} "{value}";\n' for name, value in settings.items()))
    monkeypatch.setenv("APT_CONFIG", str(root / "apt.conf"))
    monkeypatch.setenv("DPKG_ADMINDIR", str(root / "dpkg"))
