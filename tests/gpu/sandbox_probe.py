"""Does what vLLM and SGLang do as they start: compiles a kernel, keeps it in the cache, runs it, and calls NCCL.

usage: sandbox_probe.py FOLDER_OF_NVIDIA_WHEELS
"""

import os
import sys
from ctypes import (
    CDLL,
    Structure,
    addressof,
    byref,
    c_char,
    c_char_p,
    c_float,
    c_int,
    c_size_t,
    c_void_p,
    create_string_buffer,
)
from pathlib import Path

COUNT = 256
KERNEL = b'extern "C" __global__ void square(float *out) { out[threadIdx.x] = threadIdx.x * threadIdx.x; }'
CAPABILITY_MAJOR, CAPABILITY_MINOR = 75, 76
NCCL_FLOAT, NCCL_SUM = 7, 0


class UniqueId(Structure):
    _fields_ = (("internal", c_char * 128),)


def load(name):
    return CDLL(str(next(Path(sys.argv[1]).glob(f"nvidia/*/lib/{name}.so.*"))))


def call(function, *arguments):
    if status := function(*arguments):
        sys.exit(f"probe: {function.__name__} gave {status}")


load("libnvrtc-builtins")  # NVRTC asks for it by name, and it is on no search path
cuda, nvrtc, nccl = CDLL("libcuda.so.1"), load("libnvrtc"), load("libnccl")
context, major, minor = c_void_p(), c_int(), c_int()
call(cuda.cuInit, 0)
call(cuda.cuDevicePrimaryCtxRetain, byref(context), 0)
call(cuda.cuCtxSetCurrent, context)
call(cuda.cuDeviceGetAttribute, byref(major), CAPABILITY_MAJOR, 0)
call(cuda.cuDeviceGetAttribute, byref(minor), CAPABILITY_MINOR, 0)

program, size = c_void_p(), c_size_t()
call(nvrtc.nvrtcCreateProgram, byref(program), KERNEL, b"square.cu", 0, None, None)
call(nvrtc.nvrtcCompileProgram, program, 1, (c_char_p * 1)(b"-arch=sm_%d%d" % (major.value, minor.value)))
call(nvrtc.nvrtcGetCUBINSize, program, byref(size))
cubin = create_string_buffer(size.value)
call(nvrtc.nvrtcGetCUBIN, program, cubin)
cached = Path.home() / "square.cubin"
cached.write_bytes(cubin.raw)

module, kernel, squares, sums = c_void_p(), c_void_p(), c_void_p(), c_void_p()
call(cuda.cuModuleLoad, byref(module), bytes(cached))
call(cuda.cuModuleGetFunction, byref(kernel), module, b"square")
for buffer in (squares, sums):
    call(cuda.cuMemAlloc_v2, byref(buffer), c_size_t(4 * COUNT))
arguments = (c_void_p * 1)(addressof(squares))
call(cuda.cuLaunchKernel, kernel, 1, 1, 1, COUNT, 1, 1, 0, None, arguments, None)

name, communicator = UniqueId(), c_void_p()
os.environ["NCCL_SOCKET_IFNAME"] = "lo"  # as every server has it
call(nccl.ncclGetUniqueId, byref(name))
call(nccl.ncclCommInitRank, byref(communicator), 1, name, 0)
call(nccl.ncclAllReduce, squares, sums, c_size_t(COUNT), NCCL_FLOAT, NCCL_SUM, communicator, None)
call(cuda.cuCtxSynchronize)
result = (c_float * COUNT)()
call(cuda.cuMemcpyDtoH_v2, result, sums, c_size_t(4 * COUNT))
call(nccl.ncclCommDestroy, communicator)

rights = dict(line.split(":\t", 1) for line in Path("/proc/self/status").read_text().splitlines() if ":\t" in line)
print(f"probe: sum {sum(result):.0f}, root {os.getuid() == 0}, seccomp {rights['Seccomp']}, {rights['CapEff']}")
