"""What was set with -e holds in later runs, on rigs of this release and of the first."""

import json
import os

import pytest
from lab import playbook
from lab.host import PROJECT
from lab.mirrors.models import GGUF_MODEL

from tests.support.faults import said
from tests.support.past import KEY, modules_run, play_first_release, set_inventory, status_of_request

RECORDS = "cat /var/lib/gpurig/settings.json /var/lib/gpurig/secrets.json"
MODELS = "find /var/lib/gpurig/models -type f -printf '%p %T@\\n' | sort"
SHOWN = "find /etc /run /var/log /var/lib/gpurig -type f -perm -o+r -size -9M -exec grep -ls 'first-even[i]ng' {} + ; :"


def limits(result):
    return {gpu["power"]["limit_watts"] for gpu in result.report["gpus"]}


def test_a_plain_run_keeps_the_key_and_the_limit_at_no_cost_until_they_are_forgotten(rigs):
    rig = rigs.provisioned()
    set_inventory(rig, rig_serve_model=None)
    rig.play(extra_vars={"rig_gateway_key": KEY, "rig_power_limit": 250, "rig_reboot": "never"}).succeeded()

    plain = rig.play(args=["-vvv"]).succeeded()

    assert (plain.changed, modules_run(plain)) == (0, ["rig_survey", "serve_deploy"])
    assert (limits(plain), plain.report["plan"]["model"]) == ({250}, GGUF_MODEL)
    assert (status_of_request(rig), status_of_request(rig, KEY)) == (401, 200)
    assert "forgets one): rig_gateway_key (secret), rig_power_limit=250\n" in plain.output
    assert KEY not in plain.output + json.dumps(plain.report) + rig.run("journalctl --all")
    assert rig.run(SHOWN) == ""

    forgot = rig.play(args=["-e", "rig_gateway_key=default", "--tags", "gateway"]).succeeded()

    assert status_of_request(rig) == 200
    assert "forgets one): rig_power_limit=250\n" in forgot.output
    assert rig.run("ls /var/lib/gpurig | grep -c secrets; :") == "0\n"


@pytest.mark.extended
def test_the_inventory_overrides_and_runs_that_only_look_store_nothing(rigs):
    rig = rigs.provisioned()
    rig.play(extra_vars={"rig_power_limit": 250, "rig_serve_context": 512, "rig_gateway_key": KEY}).succeeded()
    before = rig.run(RECORDS)
    other = {"rig_serve_context": 1024, "rig_gateway_key": "default"}
    for path, args in (("site.yml", ["--check"]), ("playbooks/plan.yml", []), ("playbooks/doctor.yml", [])):
        assert "rig_serve_context=512" in rig.play(path, other, args).succeeded().output
    assert rig.run(RECORDS) == before
    without_root = rig.play("playbooks/plan.yml", {"ansible_user": "owner"}).succeeded()
    assert without_root.report["plan"]["context"] == 512

    set_inventory(rig, rig_power_limit=260)
    overridden = rig.play(extra_vars={"rig_gateway_key": ""}).succeeded()
    assert (limits(overridden), status_of_request(rig)) == ({260}, 401)
    assert "the inventory overrides them: rig_power_limit=250" in overridden.output
    forgotten = rig.play(args=["-e", "rig_power_limit=Default"]).succeeded()
    assert (limits(forgotten), "rig_power_limit" in str(forgotten.report["summary"])) == ({260}, False)

    rig.run("rm /etc/gpurig/gateway/key")
    rig.play().succeeded()
    assert status_of_request(rig, KEY) == 200


@pytest.mark.extended
def test_what_was_refused_or_put_back_does_not_spoil_the_next_run(rigs):
    rig = rigs.provisioned()
    rig.play(extra_vars={"rig_serve_context": 512}).succeeded()
    assert rig.play(extra_vars={"rig_power_limit": 9000}).rc
    skipped = rig.play(extra_vars={"rig_serve_model": "no/such"}, args=["--tags", "monitor"]).succeeded()
    failed = rig.play(extra_vars={"rig_power_limit": 250, "rig_serve_context": 1024, "rig_serve_args": "--no-such"})

    plain = rig.play().succeeded()

    assert "Not remembered, since they cannot work: rig_serve_model" in skipped.output
    assert "did not get through with them: rig_serve_args, rig_serve_context" in failed.output
    assert (plain.changed, limits(plain), plain.report["plan"]["context"]) == (0, {250}, 512)


@pytest.mark.extended
def test_choices_outlast_the_stop_for_a_reboot_and_p2p_stays_off(rigs):
    rig = rigs.bare()
    set_inventory(rig, rig_serve_model=None)
    first = {"rig_serve_model": GGUF_MODEL, "rig_p2p_mode": "off", "rig_gateway_key": KEY, "rig_reboot": "never"}
    assert "reboot_required" in rig.play(extra_vars=first).succeeded().findings
    rig.reboot()

    report = rig.play().succeeded().report

    assert (report["plan"]["model"], report["driver"]["builder"][:12]) == (GGUF_MODEL, "gpurig@stock")
    assert (status_of_request(rig), status_of_request(rig, KEY)) == (401, 200)


@pytest.mark.extended
def test_a_relative_patch_is_found_from_elsewhere_and_a_rollback_forgets_it(rigs, tmp_path, monkeypatch):
    rig = rigs.provisioned()
    (tmp_path / "note.patch").write_text("--- /dev/null\n+++ b/kernel-open/note\n@@ -0,0 +1 @@\n+mine\n")
    monkeypatch.setitem(os.environ, "ANSIBLE_CONFIG", str(PROJECT / "ansible.cfg"))
    given = {"rig_driver_patches": "note.patch", "rig_driver_registry": "PeerMappingOverride=1"}
    playbook.play(rig.inventory, PROJECT / "site.yml", given, cwd=tmp_path).succeeded()
    assert rig.play().succeeded().changed == 0

    (tmp_path / "note.patch").rename(tmp_path / "moved")
    assert "-e rig_driver_patches=default forgets it" in said(rig.play())

    before = rig.play("playbooks/rollback.yml").succeeded().report["driver"]["builder"]
    after = rig.play().succeeded()
    assert (after.report["driver"]["builder"], "Remembered" in after.output) == (before, False)


@pytest.mark.extended
def test_a_rig_of_the_first_release_keeps_all_that_it_was_given(rigs):
    rig = rigs.bare()
    set_inventory(rig, rig_serve_model=None)
    given = {"rig_serve_model": GGUF_MODEL, "rig_serve_context": 512, "rig_serve_name": "mine", "rig_power_limit": 320}
    given |= {"rig_driver_release": "stock", "rig_gateway_listen": "all", "rig_gateway_key": KEY}
    old = play_first_release(rig, extra_vars=given).succeeded().report
    models, boot = rig.run(MODELS), rig.run("cat /proc/sys/kernel/random/boot_id")
    assert rig.play("playbooks/plan.yml").succeeded().report["plan"]["context"] == 512

    new = rig.play().succeeded()

    assert [new.report["plan"][key] for key in ("model", "context", "served_name")] == [GGUF_MODEL, 512, "mine"]
    assert (new.report["driver"]["builder"], limits(new)) == (old["driver"]["builder"], {320})
    assert (rig.run(MODELS), rig.run("cat /proc/sys/kernel/random/boot_id")) == (models, boot)
    assert (status_of_request(rig), status_of_request(rig, KEY)) == (401, 200)
    assert "0.0.0.0:8000" in rig.run("ss -ltn")
    assert rig.play().succeeded().changed == 0
