"""Debian's promtool."""

import json
import re
import subprocess
import tempfile
from pathlib import Path

from .host import LabError
from .unpack import unpacked


def promtool() -> Path:
    return unpacked("promtool", "prometheus") / "usr/bin/promtool"  # it has had a package of its own since Debian 13


def firing_alerts(rules: Path, before: str, after: str, minutes_after: int = 20) -> set[str]:
    """The alerts that fire when an hour of scraping the one set of metrics is followed by the other."""
    earlier, later = _series(before), _series(after)
    scraped = [
        {"series": name, "values": " ".join([earlier.get(name, "_")] * 60 + [later.get(name, "stale")] * 30)}
        for name in {*earlier, *later}
    ]
    # promtool can only compare, so it is told to expect nothing, and lists what it got.
    query = {"expr": 'ALERTS{alertstate="firing"}', "eval_time": f"{60 + minutes_after}m", "exp_samples": []}
    test = {"interval": "1m", "input_series": scraped, "promql_expr_test": [query]}
    with tempfile.NamedTemporaryFile("w", suffix=".yml") as file:
        json.dump({"rule_files": [str(rules)], "tests": [test]}, file)
        file.flush()
        done = subprocess.run([promtool(), "test", "rules", file.name], capture_output=True, text=True)
    alerts = set(re.findall(r'alertname="(\w+)"', done.stdout + done.stderr))
    if done.returncode and not alerts:
        raise LabError(f"promtool failed:\n{done.stdout}{done.stderr}")
    return alerts


def _series(metrics: str) -> dict[str, str]:
    """With the label that a scrape adds."""
    rows = re.findall(r"^(\w+)(?:\{(.*)\})? (\S+)$", metrics, re.MULTILINE)
    return {f'{name}{{instance="rig",{labels}}}': value for name, labels, value in rows}
