---
- name: Survey the rig, and refuse any setting that cannot work on it
  gpurig.llm.rig_decide:
    steps: [driver, platform, power, p2p, serve, gateway, monitor, fleet]
    rehearse: true
  register: _rig_preflight_step

- name: Leave a machine with no NVIDIA card as it is
  ansible.builtin.include_tasks: no_card.yml
  when: _rig_preflight_step.gpu_count == 0

- name: Remember what was set with -e
  gpurig.llm.rig_remember:
