from subprocess import CompletedProcess

import pytest
from ansible_collections.gpurig.llm.plugins.module_utils.managed import packages


@pytest.mark.parametrize(
    ("state", "added"),
    [
        *((state, ("gcc",)) for state in ("triggers-pending", "triggers-awaited", "half-configured", "unpacked")),
        ("config-files", ("gcc", "man-db")),
    ],
)
def test_an_owners_package_that_a_power_cut_left_unfinished_is_not_taken_for_ours(tmp_path, monkeypatch, state, added):
    states = {"man-db": state}

    def attempt(*argv, **_):
        listing = "".join(f"{status} {name}\n" for name, status in states.items())
        return CompletedProcess(argv, 0, listing if argv[0] == "dpkg-query" else "")

    monkeypatch.setattr(packages, "LEDGER_PATH", tmp_path / "packages.json")
    monkeypatch.setattr(packages, "find_family", lambda: "debian")
    monkeypatch.setattr(packages, "_await_locks", lambda _locks: None)
    monkeypatch.setattr(packages, "attempt", attempt)
    monkeypatch.setattr(packages, "run", lambda *_, **__: states.update({"gcc": "installed", "man-db": "installed"}))

    packages.install(["gcc"])

    assert packages.added() == added
