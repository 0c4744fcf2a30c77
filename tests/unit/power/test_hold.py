"""Setting limits through the real pynvml, on simulated cards."""

import sys

import pytest
from lab.host import PROJECT, LabError, run
from lab.simulate import simulate

PRELUDE = """
import pynvml
from ansible_collections.gpurig.llm.plugins.module_utils.power import hold
from ansible_collections.gpurig.llm.plugins.module_utils.power.record import Limit
hold.time.sleep = lambda _seconds: None
pynvml.nvmlInit()
card = pynvml.nvmlDeviceGetHandleByIndex(0)
uuid = pynvml.nvmlDeviceGetUUID(card)
"""


def on_a_rig(tmp_path, code):
    environment = {**simulate(tmp_path, "quad-3090").env, "PYTHONPATH": str(PROJECT / "collections")}
    return run([sys.executable, "-c", PRELUDE + code], env=environment).strip()


def test_a_limit_that_the_driver_accepts_and_drops_is_an_error(tmp_path):
    code = "pynvml.nvmlDeviceSetPowerManagementLimit = lambda *_: None\nhold.hold([Limit(uuid, 275)])"
    with pytest.raises(LabError, match="it reads 350 W after being set to 275 W"):
        on_a_rig(tmp_path, code)


@pytest.mark.parametrize(("limit", "persistence"), [("Limit(uuid, 275)", "1"), ("Limit(uuid)", "0")])
def test_persistence_is_turned_on_only_to_hold_something(tmp_path, limit, persistence):
    code = f"hold.hold([{limit}], unlock=[uuid])\nprint(pynvml.nvmlDeviceGetPersistenceMode(card))"
    assert on_a_rig(tmp_path, code) == persistence
