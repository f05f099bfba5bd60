# With the tracer in the release, `sparkctl trace` needs no restart. It logs only its own probes.
- hosts: all
  patchsets: [cache-trace]
