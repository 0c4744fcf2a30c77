import re

from lab import cuda
from lab.nvml import libnvidia_ml


def test_the_stand_ins_need_no_newer_c_library_than_debian_12_has():
    for library in (*cuda.libraries().iterdir(), libnvidia_ml("615.71.09")):
        minors = [int(minor) for minor in re.findall(rb"GLIBC_2\.(\d+)", library.read_bytes())]
        assert max(minors) <= 36, library
