# `sparkctl trace` needs no playbook. With the tracer in a host's release, it restarts nothing.
- hosts: all
  patchsets: [cache-trace]
