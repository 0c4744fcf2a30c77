"""Telling what was given with -e from what the inventory says."""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from ..settings import Settings, declared, is_secret, read_settings


@dataclass(frozen=True)
class Typed:
    """What the owner says in this run."""

    settings: Settings = field(default_factory=Settings)
    names: Collection[str] = ()  # all that are set, if only to nothing
    extra: Collection[str] = ()  # those among them that -e sets
    forgotten: Collection[str] = ()  # with -e NAME=default
    unsaid: Collection[str] = ()  # those, and the secrets that -e leaves empty

    def in_inventory(self, name: str) -> bool:
        return name in self.names and name not in self.extra


def read_typed(task: Any, variables: Mapping[str, Any], template: Callable[[Any], Any]) -> Typed:
    given = read_settings(variables, template).given
    extra = [name for name in declared() if name in task.get_variable_manager().extra_vars]
    words = {name: str(given.get(name, "")).strip().lower() for name in extra}
    forgotten = [name for name in extra if words[name] == "default"]
    # An empty secret is what a shell makes of a variable that is not set, and must not take a rig's key away.
    unsaid = [*forgotten, *(name for name in extra if not words[name] and is_secret(name))]
    if unsaid:
        variables = _without_extra(task, variables, unsaid)
    return Typed(
        read_settings(variables, template) if unsaid else Settings(given),
        [name for name in declared() if name in variables],
        [name for name in extra if name not in unsaid],
        forgotten,
        unsaid,
    )


def _without_extra(task: Any, variables: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    """Ansible has no public way to see what lies beneath an extra variable."""
    manager = copy.copy(task.get_variable_manager())
    manager._extra_vars = {name: value for name, value in manager.extra_vars.items() if name not in names}
    host = manager._inventory.get_host(variables["inventory_hostname"])
    beneath = manager.get_vars(play=task.get_play(), host=host, task=task, include_hostvars=False)
    others = {name: value for name, value in variables.items() if name not in names}
    return {**others, **{name: beneath[name] for name in names if name in beneath}}
