---
namespace: gpurig
name: llm
version: 0.1.0
readme: README.md
authors: [The gpurig maintainers]
description: Takes a rig of consumer NVIDIA cards from a bare install to a fast, correct language-model endpoint
license: [GPL-3.0-or-later]
tags: [linux, infrastructure, nvidia, gpu, llm]
repository: ""
# A clone also holds its owner's inventories and keys, so all that is not ours to ship must stay out. Galaxy's own list of
# what to keep needs distlib at install time. So these drop each name whose first five letters are not among those of
# CHANGELOG.md, LICENSE, README.md, docs/, library/, meta/, playbooks/, plugins/, requirements.txt and roles/.
build_ignore:
  - "[!CLRdlmpr]*"
  - "?[!HIEoiel]*"
  - "??[!ACcbtauql]*"
  - "???[!NEDsraygue]*"
  - "????[!GNM/abis]*"
  - playbook.*
  - requirements-dev.txt
  - "*group_vars"
  - "*host_vars"
