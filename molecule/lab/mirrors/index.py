"""The index of Python packages, which other mirrors add to, with the real uv in it."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

from ..wheel import link_wheels, real_wheels


def publish(folder: Path, url: str) -> dict[str, Any]:
    requirement = f"uv=={version('uv')}"  # the project pins the same release for the controller and for rigs
    link_wheels(folder / "simple", real_wheels("uv", [requirement]))
    return {"rig_python_index": f"{url}/simple/"}
