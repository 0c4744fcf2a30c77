"""Write docs/variables.md from the roles' argument specs."""

from __future__ import annotations

import re
from itertools import groupby
from pathlib import Path
from typing import Any

import yaml
from ansible_collections.gpurig.llm.plugins.plugin_utils.settings import declared

TARGET = Path(__file__).parent.parent / "docs/variables.md"

_ORDER = ("rig_serve", "rig_gateway", "rig_power", "rig_p2p", "rig_driver", "rig_platform", "rig_preflight")
_HEAD = """# Variables

<!-- Written by `make generated` from roles/*/meta/argument_specs.yml. -->

Set them in the inventory, or with `-e name=value`. Case and punctuation in a choice do not matter (`vLLM`,
`llama.cpp`), and units may be written out (`220W`). A value that cannot work stops the run before any change. So does
any other variable whose name starts with `rig_`, since it is most likely a misspelling.

What is set with `-e` is [remembered on the rig](first-rig.md#what-the-rig-remembers). The inventory overrides it, and
`-e name=default` forgets it.

In YAML, quote PCI addresses and version numbers: `0000:01:00.0` and `570.10` are numbers otherwise. Put `!unsafe`
before a value that holds `{{`. After `-e`, a value with a space needs two pairs of quotes:
`-e "rig_what_if='RTX 3090'"`.
"""


def render() -> str:
    def place(role: str) -> tuple[int, str]:
        return (_ORDER.index(role) if role in _ORDER else len(_ORDER), role)

    options = sorted(declared().items(), key=lambda item: place(item[1]["role"]))
    sections = [
        f"## Role `{role}`\n\n| Variable | Default | Meaning |\n|---|---|---|\n" + "".join(_row(*row) for row in rows)
        for role, rows in groupby(options, key=lambda item: item[1]["role"])
    ]
    return "\n".join([_HEAD, *sections])


def _row(name: str, option: dict[str, Any]) -> str:
    default = option.get("default")
    shown = default if isinstance(default, str) else yaml.safe_dump(default, default_flow_style=True).splitlines()[0]
    described = option["description"]
    text = (described if isinstance(described, str) else " ".join(described)).replace("|", r"\|")
    text = re.sub(r"\b[CVOIM]\(([^()]*)\)", r"`\1`", text)  # ansible-doc's markup
    return f"| `{name}` | {'' if default in (None, '', [], {}) else f'`{shown}`'} | {text} |\n"


if __name__ == "__main__":
    TARGET.write_text(render())
