# For servers with two or more ranks, whose processes otherwise spin between steps.
- hosts: all
  patchsets: [idle-wait]
