---
- name: Plan the servers
  gpurig.llm.rig_decide:
    steps: [serve]
  register: _rig_serve_step

- name: Get the model and the backend
  ansible.builtin.include_tasks: obtain.yml
  when: _rig_serve_step.serve.obstacle != "" or (_rig_serve_step.serve.downloads + _rig_serve_step.serve.software) | length > 0

- name: Keep the servers' units
  gpurig.llm.rig_ensure:
    packages: "{{ _rig_serve_step.serve.packages }}"
    command: true
    files: "{{ _rig_serve_units + _rig_serve_step.serve.model_records }}"
    units:
      - {name: gpurig-fetch.service, enabled: true}
  vars:
    _rig_serve_units:
      - {path: /etc/sysusers.d/gpurig-serve.conf, template: sysusers.conf.j2}
      - {path: /etc/systemd/system/gpurig-sandbox@.service, template: gpurig-sandbox@.service.j2}
      - {path: /etc/systemd/system/gpurig-serve@.service, template: gpurig-serve@.service.j2}
      - {path: /etc/systemd/system/gpurig-check@.service, template: gpurig-check@.service.j2}
      - {path: /etc/systemd/system/gpurig-fetch.service, template: gpurig-fetch.service.j2}

- name: Serve, and require the known answer
  gpurig.llm.serve_deploy:
    deployment: "{{ _rig_serve_step.serve.deployment }}"
    fallbacks: "{{ _rig_serve_step.serve.fallbacks }}"
    url: "{{ _rig_serve_step.serve.url }}"
    start_timeout: "{{ _rig_serve_step.serve.start_timeout_s }}"
