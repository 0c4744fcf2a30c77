"""Compiles the stand-in libraries on the host, for containers whose C library may be older than the host's."""

from pathlib import Path

from .host import ensure_packages, run


def compile_library(source: Path, target: Path, soname: str, *options: str | Path) -> None:
    """Under C23, or with _GNU_SOURCE, sscanf and strtol would need glibc 2.38. Debian 12 has 2.36."""
    ensure_packages("gcc", "libc6-dev")
    flags = ["-std=gnu17", "-O2", "-Wall", "-shared", "-fPIC", f"-Wl,-soname,{soname}"]
    run(["gcc", *flags, source, *options, "-o", target])
