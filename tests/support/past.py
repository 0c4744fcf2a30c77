"""Rigs that have a past: set up by the first release, or run by an owner with a strict umask."""

from dataclasses import replace

from lab import playbook
from lab.controllers import first_release
from lab.mirrors.models import GGUF_MODEL

KEY = "sk-from-the-first-evening"
RELEASE_SETTINGS = {"rig_serve_model": GGUF_MODEL, "rig_gateway_key": KEY}


def set_inventory(rig, **changes):
    """Its clones inherit them. None takes a variable out."""
    setup = rig.folder.load()
    variables = {name: value for name, value in {**setup.variables, **changes}.items() if value is not None}
    rig.folder.save(replace(setup, variables=variables))
    playbook.write_inventory(rig.inventory, setup.rig["name"], rig.ssh.inventory_variables() | variables)


def play_first_release(rig, path="site.yml", extra_vars=None):
    return playbook.play(rig.inventory, path, extra_vars, cwd=first_release())


def set_up_by_first_release(rig):
    set_inventory(rig, rig_serve_model=None)
    return play_first_release(rig, extra_vars=RELEASE_SETTINGS).succeeded()


def tighten_umask(rig):
    rig.run("sed -i '1i umask 077' /root/.bashrc")
    assert rig.run("umask").strip() == "0077"
