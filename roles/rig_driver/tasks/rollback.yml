---
- name: Work out where a rollback goes
  gpurig.llm.rig_decide:
    steps: [rollback]
  register: _rig_driver_back

- name: Guard the boot
  ansible.builtin.include_tasks: guard.yml
  when: _rig_driver_back.rollback.changes | length > 0

- name: Put the earlier driver back
  gpurig.llm.driver_install:
    state: rolled_back
    changes: "{{ _rig_driver_back.rollback.changes }}"
  when: _rig_driver_back.rollback.changes | length > 0

- name: Forget the settings that would undo this
  gpurig.llm.rig_remember:
    state: rolled_back

- name: See what is installed now
  gpurig.llm.rig_decide:
    steps: [rollback]
  register: _rig_driver_back

- name: Reboot as far as rig_reboot allows
  ansible.builtin.include_role:
    name: gpurig.llm.rig_platform
    tasks_from: reboot
    rolespec_validate: false
  when: _rig_driver_back.rollback.reboot

- name: Compare the loaded module with the earlier driver
  gpurig.llm.rig_decide:
    steps: [rollback]
  register: _rig_driver_back

- name: Stop where the earlier driver does not work either
  gpurig.llm.rig_stop:
    msg: "{{ _rig_driver_back.rollback.failure }}"
  when: _rig_driver_back.rollback.failure != ""
