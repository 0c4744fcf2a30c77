#!/bin/sh
# Stands in for the 2080 Ti fork's build, which takes third-party mirrors unless each is replaced.
set -eu
[ "${VLLM_RUNTIME_BACKEND:-docker}" = native ] || { echo "Docker is required for the container build." >&2; exit 1; }
: "${BUILD_PYPI_FOREIGN_INDEX:?}" "${BUILD_PYPI_DOMESTIC_INDEX:?}" "${BUILD_TORCH_DOMESTIC_INDEX:?}"
: "${BUILD_GIT_FOREIGN_REPO_PREFIX:?}" "${BUILD_GIT_DOMESTIC_REPO_PREFIX:?}"
"$CUDA_HOME/bin/nvcc" --version
# It knows only its own patch for CUDA 13.0. The real one looks from glibc 2.41 on, as all hosts with its GCC 15 have.
grep -q '__GLIBC_PREREQ(2,41)' "$CUDA_HOME/targets/x86_64-linux/include/crt/math_functions.h" ||
  { echo "BUILD FAILED: CUDA requires the rsqrt patch." >&2; exit 1; }
uv venv .venv
uv pip install --python .venv/bin/python --default-index "$BUILD_PYPI_OFFICIAL_INDEX" lab-engine
