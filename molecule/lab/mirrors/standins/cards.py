"""What a CUDA program would do to the simulated cards: find them, fill them, and copy between them."""

import ctypes
import os
from pathlib import Path

# One word a line: no_cuda, p2p_corrupt_under_load, fast_all_reduce_corrupt. These are faults that a proof cannot see.
FAULTS = Path("/etc/lab-backend-faults")
_CONTEXT_BYTES = 16 << 20
_HANDLES: dict[str, ctypes.c_void_p] = {}  # by UUID, of the cards that visible() has found


def has_fault(name: str) -> bool:
    return FAULTS.exists() and name in FAULTS.read_text().split()


def visible() -> list[str]:
    """The UUIDs of the cards that CUDA_VISIBLE_DEVICES leaves; none without a working driver."""
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return []
    count, card, uuid = ctypes.c_uint(), ctypes.c_void_p(), ctypes.create_string_buffer(96)
    if has_fault("no_cuda") or nvml.nvmlInitWithFlags(0) or nvml.nvmlDeviceGetCount_v2(ctypes.byref(count)):
        return []
    names = {}
    for index in range(count.value):
        if not nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(card)):
            nvml.nvmlDeviceGetUUID(card, uuid, len(uuid))
            names[str(index)] = uuid.value.decode()
            _HANDLES[uuid.value.decode()] = ctypes.c_void_p(card.value)
    asked = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(names)).split(",")
    return [names.get(name, name) for name in asked if names.get(name, name) in names.values()]


def free_bytes(uuid: str) -> int:
    memory = (ctypes.c_uint64 * 3)()  # total, free, used
    ctypes.CDLL("libnvidia-ml.so.1").nvmlDeviceGetMemoryInfo(_HANDLES[uuid], memory)
    return int(memory[1])


def hold(uuids: list[str], weight_bytes: int) -> None:
    """Occupy the cards until this process, or the program it becomes, ends. The stand-in NVML counts these files."""
    for uuid in uuids:
        os.ftruncate(os.memfd_create(f"vram:{uuid}", 0), _CONTEXT_BYTES + weight_bytes // len(uuids))


def peer_writes_are_lost() -> bool:
    """Whether the driver grants peer access between the first two cards and then delivers other bytes."""
    cuda = ctypes.CDLL("libcuda.so.1")
    granted = ctypes.c_int()
    cuda.cuInit(0)
    cuda.cuDeviceCanAccessPeer(ctypes.byref(granted), 0, 1)
    if not granted.value:
        return False
    sent = os.urandom(8 << 20)
    size, received = ctypes.c_size_t(len(sent)), ctypes.create_string_buffer(len(sent))
    contexts, buffers = [ctypes.c_void_p(), ctypes.c_void_p()], [ctypes.c_uint64(), ctypes.c_uint64()]
    for device in (1, 0):
        cuda.cuDevicePrimaryCtxRetain(ctypes.byref(contexts[device]), device)
        cuda.cuCtxSetCurrent(contexts[device])
        cuda.cuMemAlloc_v2(ctypes.byref(buffers[device]), size)
    cuda.cuCtxEnablePeerAccess(contexts[1], 0)
    cuda.cuMemcpyHtoD_v2(buffers[0], sent, size)
    cuda.cuMemcpyPeer(buffers[1], contexts[1], buffers[0], contexts[0], size)
    cuda.cuCtxSetCurrent(contexts[1])
    cuda.cuMemcpyDtoH_v2(received, buffers[1], size)
    return has_fault("p2p_corrupt_under_load") or received.raw != sent
