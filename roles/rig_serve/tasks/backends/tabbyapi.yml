---
- name: Install what ExLlamaV3 compiles its kernels with
  ansible.builtin.import_tasks: cuda_toolkit.yml

- name: Check out TabbyAPI and install what it depends on
  gpurig.llm.serve_install:
    software: "{{ _rig_serve_software }}"
    sources: [git, python]
    with_toolkit: true
    build:
      - [uv, pip, install, --python, ../venv/bin/python, --requirement, pyproject.toml, --extra, cu12]
      - [../venv/bin/python, -m, compileall, -qq, .]
    program: venv/bin/tabbyapi
    script: |
      #!/bin/sh
      exec {{ _rig_serve_software.folder }}/venv/bin/python {{ _rig_serve_software.folder }}/source/main.py "$@"
