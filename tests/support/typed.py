"""A setting as Ansible's own readers hand it over, from each place where people type one."""

import shlex
import tempfile
from pathlib import Path

from ansible.inventory.manager import InventoryManager
from ansible.parsing.dataloader import DataLoader
from ansible.parsing.splitter import parse_kv
from ansible.template import Templar, trust_as_template
from ansible_collections.gpurig.llm.plugins.plugin_utils.settings import read_settings

SOURCES = {
    "yaml": ("hosts.yml", "all:\n  hosts:\n    rig:\n      {name}: {typed}\n"),
    "ini-vars": ("hosts.ini", "rig\n[all:vars]\n{name}={typed}\n"),
    "ini-host": ("hosts.ini", "rig {name}={quoted}\n"),
}
ANY = (*SOURCES, "-e")


def typed_in(source, name, typed):
    loader = DataLoader()
    if source == "-e":
        variables = parse_kv(trust_as_template(f"{name}='{typed}'"))
    else:
        file, text = SOURCES[source]
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, file).write_text(text.format(name=name, typed=typed, quoted=shlex.quote(typed)))
            inventory = InventoryManager(loader, f"{folder}/{file}")
        variables = inventory.groups["all"].vars | inventory.hosts["rig"].vars
    return read_settings(variables, Templar(loader, variables).template)
