"""A plan that turns out too ambitious. The stand-in llama-server needs as much memory for its cache as the real one."""

import pytest

from tests.support import memory_hog

# The weights take about 155 MiB, and a cache of 4096 tokens 90.
LEAVE_270_MIB = """
import ctypes, os
nvml, card = ctypes.CDLL("libnvidia-ml.so.1"), ctypes.c_void_p()
uuid, memory = ctypes.create_string_buffer(96), (ctypes.c_uint64 * 3)()
nvml.nvmlInitWithFlags(0)
for index in range(4):
    nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(card))
    nvml.nvmlDeviceGetUUID(card, uuid, len(uuid))
    nvml.nvmlDeviceGetMemoryInfo(card, memory)
    os.ftruncate(os.memfd_create(f"vram:{uuid.value.decode()}", 0), memory[1] - (270 << 20))
"""


@pytest.mark.extended
def test_a_server_that_runs_out_of_memory_serves_with_less_until_a_retry(rigs):
    rig = rigs.provisioned()
    rig.run("gpurig serve stop")

    def serve():
        settings = {"rig_serve_goal": "throughput", "rig_serve_replicas": 1}
        return rig.play("site.yml", settings, ["--tags", "serve,gateway"]).succeeded()

    memory_hog.plant(rig, LEAVE_270_MIB)
    first = serve()
    assert (
        "with 32 requests at once and context 8192, and is served with 1"
        in first.findings["server_reduced"]["evidence"]
    )
    assert "1 request at once and context 4096, less than planned" in first.output
    assert "Paris" in first.report["serving"]["answer"]

    again = serve()
    assert (again.changed, again.report["plan"]["context"]) == (0, 4096)
    memory_hog.remove(rig)
    rig.reboot()
    assert serve().changed == 0

    rig.run("gpurig serve retry")
    full = serve()
    assert (full.report["plan"]["users"], full.report["serving"]["instances"][0]["context"]) == (32, 8192)
    assert "server_reduced" not in full.findings
