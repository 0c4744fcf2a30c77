---
- name: Decide how the rig watches itself
  gpurig.llm.rig_decide:
    steps: [monitor]
  register: _rig_monitor_step

- name: Watch the cards and the servers every minute
  gpurig.llm.rig_ensure:
    packages: {debian: [iproute2], redhat: [iproute], arch: [iproute2]}
    command: true
    files:
      - {path: /etc/gpurig/watch.json, content: "{{ _rig_monitor_step.monitor.record }}"}
      - {path: /etc/systemd/system/gpurig-watch.service, template: gpurig-watch.service.j2}
      - {path: /etc/systemd/system/gpurig-watch.timer, template: gpurig-watch.timer.j2}
    units:
      - name: gpurig-watch.timer
        enabled: "{{ _rig_monitor_step.monitor.on }}"
        state: "{{ _rig_monitor_step.monitor.on | ternary('started', 'stopped') }}"

- name: Leave no metrics behind where nothing renews them
  ansible.builtin.file:
    path: "{{ item }}"
    state: absent
  loop: "{{ _rig_monitor_step.monitor.old_metrics }}"
