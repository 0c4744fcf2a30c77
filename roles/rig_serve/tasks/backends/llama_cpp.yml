---
- name: Install OpenMP, which llama.cpp links against
  gpurig.llm.rig_ensure:
    packages: {debian: [libgomp1], redhat: [libgomp, tar]}

- name: Build llama.cpp with NCCL, which tensor mode on more than two cards needs
  ansible.builtin.include_tasks: cmake.yml
  when: _rig_serve_software.optional_build

- name: Unpack llama.cpp's release build, unless it has been built
  gpurig.llm.serve_install:
    software: "{{ _rig_serve_software }}"
    sources: [archives]
    program: llama-server
    env:
      LD_LIBRARY_PATH: "{{ _rig_serve_software.folder }}"
    trial: [--version]
  register: _rig_serve_release
  when: _rig_serve_software.archives | length > 0

# The release is built on Ubuntu, and an older distribution's C library may be too old for it.
- name: Build llama.cpp from source
  ansible.builtin.include_tasks: cmake.yml
  when: not _rig_serve_software.optional_build and (_rig_serve_release is skipped or _rig_serve_release.unfit != "")

- name: Stop where neither the build nor the release will do
  gpurig.llm.rig_stop:
    msg: "llama.cpp could not be built, and {{ _rig_serve_release.unfit }}"
  when: _rig_serve_software.optional_build and _rig_serve_release.unfit != ""
