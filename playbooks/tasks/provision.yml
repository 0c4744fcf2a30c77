---
- name: Start the long downloads
  ansible.builtin.import_role:
    name: gpurig.llm.rig_serve
    tasks_from: prefetch
    rolespec_validate: false
  tags: [serve]

- name: Build and install the driver
  ansible.builtin.import_role:
    name: gpurig.llm.rig_driver
    rolespec_validate: false
  tags: [driver]

- name: Set up the platform, and reboot once for both
  ansible.builtin.import_role:
    name: gpurig.llm.rig_platform
    rolespec_validate: false
  tags: [platform, driver]

- name: Prove that the loaded driver is that build
  ansible.builtin.import_role:
    name: gpurig.llm.rig_driver
    tasks_from: verify
    rolespec_validate: false
  tags: [driver]

- name: Hold the power limits
  ansible.builtin.import_role:
    name: gpurig.llm.rig_power
    rolespec_validate: false
  tags: [power]

- name: Prove P2P
  ansible.builtin.import_role:
    name: gpurig.llm.rig_p2p
    rolespec_validate: false
  tags: [p2p]

- name: Serve the model
  ansible.builtin.import_role:
    name: gpurig.llm.rig_serve
    rolespec_validate: false
  tags: [serve]

- name: Put one endpoint in front
  ansible.builtin.import_role:
    name: gpurig.llm.rig_gateway
    rolespec_validate: false
  tags: [gateway]

- name: Watch for decay
  ansible.builtin.import_role:
    name: gpurig.llm.rig_monitor
    rolespec_validate: false
  tags: [monitor]

- name: Note that the remembered settings work
  gpurig.llm.rig_remember:
    state: applied
  tags: [always]
