"""The real load tool, with all that its lock names."""

from pathlib import Path
from typing import Any

from ..host import PROJECT
from ..wheel import link_wheels, pins_in, real_wheels

_LOCK = PROJECT / "plugins/plugin_utils/locks/load_tool.txt"


def publish(folder: Path, url: str) -> dict[str, Any]:
    """For Python 3.11, so tuning in the lab needs Debian 12."""
    link_wheels(folder / "simple", real_wheels("load-tool", pins_in(_LOCK)))
    return {}
