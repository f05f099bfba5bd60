"""The engine waits for a step's output on a real queue. At its third pause, something arrives."""

import queue
from collections import deque
from types import SimpleNamespace as Namespace
from unittest import mock

from harness import observed, patched, stock
from vllm.v1.engine import EngineCoreRequestType
from vllm.v1.engine.core import EngineCoreProc
from vllm.v1.executor.multiproc_executor import FutureWrapper

NAME = "vllm.distributed.device_communicators.shm_broadcast"


def wait(module, arrival, since_last_read):
    writer = module.MessageQueue(1, 1, max_chunk_bytes=1024, max_chunks=2)
    reader = module.MessageQueue.create_from_handle(writer.export_handle(), 0)
    pauses, handled, condition = [], [], reader._spin_condition
    engine = Namespace(
        input_queue=queue.Queue(),
        _deferred_inputs=[],
        _handle_client_request=lambda kind, request: handled.append(request),
    )
    if arrival == "output without a notification":
        writer._spin_condition.notify = lambda: None

    def pause(how):
        pauses.append(how)
        if len(pauses) == 3 and arrival == "request":
            engine.input_queue.put((EngineCoreRequestType.ADD, "request"))
        elif len(pauses) == 3:
            writer.enqueue("output")

    def sleep(timeout, poll=condition.poller.poll):
        pause(f"sleep {timeout} ms")
        return poll(timeout)

    condition.poller.poll = sleep
    future = FutureWrapper(
        deque(),
        get_response=reader.dequeue,
        response_ready=reader.readable,
        wait_for_response=reader.spin_until_readable,
    )
    with (
        mock.patch.object(module, "sched_yield", side_effect=lambda: pause("spin")),
        mock.patch("time.monotonic", return_value=condition.last_read + since_last_read),
    ):
        EngineCoreProc._handle_inputs_while_waiting(engine, future, stop_on_add=True)
    return {"pauses": pauses, "got": future.result() if future.done() else handled[0]}


def probe():
    return {
        label: {
            f"{arrival}, after {seconds} s": observed(wait, module, arrival, seconds)
            for arrival in ("output", "output without a notification", "request")
            for seconds in (0.001, 0.01, 10)
        }
        for label, module in (("stock", stock(NAME)), ("patched", patched(NAME)))
    }
