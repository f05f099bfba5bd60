name: idle-wait
version: "1.0.1"
summary: Let the processes of a server with several ranks sleep between steps instead of spinning.

variants:
  # vLLM 0.35 and 0.36, whose engine waits for a step's output in a loop of its own
  - edits:
      - &sleep
        file: &queue vllm/distributed/device_communicators/shm_broadcast.py
        find: |2
                  if current_time <= self.last_read + self.busy_loop_s:
        replace: |2
                  if current_time <= self.last_read + self.busy_loop_s:
                      # The writer drops a notification that closely follows another, so
                      # sleep only briefly while more messages are likely.
                      timeout_ms = 2 if timeout_ms is None else min(timeout_ms, 2)
                  if current_time <= self.last_read + min(self.busy_loop_s, 0.002):
      - &announce
        file: *queue
        find: |2
                      self.busy_loop_s = busy_loop_s
        replace: |2
                      self.busy_loop_s = busy_loop_s
                      print("idle-wait: this reader sleeps after 2 ms", flush=True)
      - &one_rank
        file: vllm/v1/executor/uniproc_executor.py
        find: |2
                  self.driver_worker = WorkerWrapperBase(rpc_rank=0)
        replace: |2
                  print("idle-wait: one rank, so nothing spins", flush=True)
                  self.driver_worker = WorkerWrapperBase(rpc_rank=0)
      - file: *queue
        find: |2
                          if metadata_buffer[0] and not metadata_buffer[read_flag_idx]:
                              return
                          sched_yield()
        replace: |2
                          if metadata_buffer[0] and not metadata_buffer[read_flag_idx]:
                              return
                          # A message ends this sleep. `pending` and `deadline` can't.
                          self._spin_condition.wait(timeout_ms=1)

  # Earlier versions
  - edits: [*sleep, *announce, *one_rank]

confirm:
  - 'idle-wait: (this reader sleeps|one rank)'
