"""Power limits on a rig whose cards and settings change."""

import pytest

POWER = ["--tags", "power"]


def cards(rig, field):
    return rig.run(f"nvidia-smi --query-gpu={field} --format=csv,noheader").splitlines()


def watts(rig):
    return [round(float(limit.split()[0])) for limit in cards(rig, "power.limit")]


@pytest.mark.extended
def test_limits_outlast_a_narrower_choice_and_a_new_card_and_keep_sets_nothing(rigs):
    rig = rigs.provisioned()
    rig.run("systemctl disable --now gpurig-serve@main-0")
    rig.play("site.yml", {"rig_gpus": "0,1"}, POWER).succeeded()
    rig.reboot({"gpus": {3: {"card": 4090}}})
    assert watts(rig) == [275, 275, 275, 300]
    assert "is new, and at 300 W for now" in rig.ssh.attempt("gpurig status").stdout

    rig.play("site.yml", {"rig_gpus": "all", "rig_power_limit": {"0": "keep"}}, POWER).succeeded()
    rig.reboot()
    assert watts(rig) == [350, 275, 275, 300]
    assert cards(rig, "persistence_mode") == ["Disabled", "Enabled", "Enabled", "Enabled"]

    rig.play("site.yml", {"rig_power_limit": "keep"}, POWER).succeeded()
    rig.reboot()
    assert (watts(rig), cards(rig, "persistence_mode")) == ([350, 350, 350, 450], ["Disabled"] * 4)
