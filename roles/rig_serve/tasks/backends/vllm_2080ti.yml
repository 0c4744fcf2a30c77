---
- name: Install the CUDA toolkit
  ansible.builtin.import_tasks: cuda_toolkit.yml

- name: Install curl, which the fork's scripts call
  gpurig.llm.rig_ensure:
    packages: {debian: [curl], arch: [curl]}

- name: Build the 2080 Ti fork of vLLM
  gpurig.llm.serve_install:
    software: "{{ _rig_serve_software }}"
    sources: [git]
    with_toolkit: true
    build:
      # It demands its own patch to CUDA 13.0's headers. The pinned toolkit has NVIDIA's fix, which names glibc 2.42.
      - [sed, --in-place, 's/__GLIBC_PREREQ(2,41)/__GLIBC_PREREQ(2,4[12])/', build.sh]
      - [./build.sh]
      - [.venv/bin/python, -m, compileall, -qq, -j0, vllm]
    build_env:
      ASSUME_YES: "1"
      BUILD_PYPI_OFFICIAL_INDEX: "{{ _rig_serve_software.index or '' }}"
      # Its script races third-party mirrors and takes the fastest, unasked. Empty values would bring them back.
      BUILD_PYPI_FOREIGN_INDEX: file:///no-mirror
      BUILD_PYPI_DOMESTIC_INDEX: file:///no-mirror
      BUILD_TORCH_DOMESTIC_INDEX: file:///no-mirror
      BUILD_GIT_FOREIGN_REPO_PREFIX: file:///no-mirror/
      BUILD_GIT_DOMESTIC_REPO_PREFIX: file:///no-mirror/
    program: source/launcher.sh
    env:
      VLLM_RUNTIME_BACKEND: native
