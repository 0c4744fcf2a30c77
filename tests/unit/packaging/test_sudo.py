"""A sudo that asks for the password as sudo-rs does. The real one runs in tests/scenarios/test_ubuntu.py."""

import re
import sys

import yaml
from lab import playbook
from lab.host import PROJECT, write

SUDO_RS = """#!/bin/bash
while getopts HSnp:u: option; do [ $option != p ] || prompt=$OPTARG; done
shift $((OPTIND - 1))
printf '[sudo: %s] Password: ' "$prompt" >&2
read -r answer
[ "$answer" = secret ] && echo >>"$0.answered" && exec "$@"
"""
ON_THE_CONTROLLER = {"debug", "group_by", "import_role", "import_tasks", "include_role", "include_tasks", "meta"}


def test_gpurigs_actions_and_the_builtin_ones_answer_the_prompt_of_sudo_rs(tmp_path):
    write(tmp_path / "sudo", SUDO_RS, 0o755)
    write(tmp_path / "sent", "a build")
    host = {
        "ansible_connection": "local",
        "ansible_python_interpreter": sys.executable,
        "ansible_become_exe": str(tmp_path / "sudo"),
        "ansible_become_password": "secret",
        "ansible_become_user": "admin",  # Ansible skips sudo for the user that it is already
        "ansible_admin_users": ["admin"],
    }
    playbook.write_inventory(tmp_path / "hosts.yml", "rig", host)
    builtins = {
        "copy": {"src": f"{tmp_path}/sent", "dest": f"{tmp_path}/copied", "mode": "0600"},
        "fetch": {"src": f"{tmp_path}/copied", "dest": f"{tmp_path}/fetched", "flat": True},
        "command": {"cmd": f'touch "{tmp_path}/two words"'},
    }
    tasks = [{"gpurig.llm.rig_builtin": {"name": name, "options": options}} for name, options in builtins.items()]
    play = {"hosts": "all", "gather_facts": False, "become": True, "tasks": [{"gpurig.llm.pcie_facts": {}}, *tasks]}
    write(tmp_path / "play.yml", yaml.safe_dump([play]))

    playbook.play(tmp_path / "hosts.yml", tmp_path / "play.yml").succeeded()

    assert (tmp_path / "fetched").read_text() == "a build"
    assert (tmp_path / "two words").exists()
    assert len((tmp_path / "sudo.answered").read_text()) >= len(play["tasks"])


def test_no_task_takes_a_builtin_action_to_the_rig_by_itself():
    files = [file for folder in ("roles", "playbooks") for file in (PROJECT / folder).rglob("*.yml")]
    used = {name for file in files for name in re.findall(r"ansible\.builtin\.(\w+):", file.read_text())}
    assert "include_tasks" in used
    assert used <= {*ON_THE_CONTROLLER, "assert", "fail", "set_fact"}
