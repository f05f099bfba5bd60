"""vLLM's capture_model, workspace and continuation prefill on the CPU; CUDA calls are mocked."""

import contextlib
from unittest import mock

import torch
from harness import observed, patched, stock
from vllm.v1.worker import workspace

BACKEND = "vllm.v1.attention.backends.turboquant_attn"
RUNNERS = {"first": "vllm.v1.worker.gpu_model_runner", "second": "vllm.v1.worker.gpu.model_runner"}
MAX_MODEL_LEN, KV_HEADS, HEAD_SIZE = 32_700, 2, 64


class ReachedKernel(Exception):
    pass


def attention(backend):
    impl = object.__new__(backend.TurboQuantAttentionImpl)
    vars(impl).update(num_kv_heads=KV_HEADS, head_size=HEAD_SIZE, _mse_bytes=0, _val_data_bytes=0)
    return impl


def capture(runner_module, impl):
    """The workspace's size at the moment that the first graph would be captured."""
    sizes = []

    def record(*args, **kwargs):
        buffer = workspace.current_workspace_manager()._current_workspaces[0]
        sizes.append(0 if buffer is None else buffer.nbytes)

    runner = mock.MagicMock(max_model_len=MAX_MODEL_LEN, encoder_cudagraph_manager=None)
    layers = {"moe": object(), "other": mock.Mock(impl=object()), "ours": mock.Mock(impl=impl)}
    runner.compilation_config.static_forward_context = layers
    runner.cudagraph_dispatcher.get_capture_descs.return_value = [("FULL", [])]
    runner._capture_cudagraphs = runner.cudagraph_manager.capture = record
    with mock.patch.object(runner_module, "graph_capture", mock.MagicMock(), create=True):
        runner_module.GPUModelRunner.capture_model(runner)
    return sizes[0]


def continue_longest_prefill(backend, impl, block_size):
    chunk = torch.empty(129, KV_HEADS, HEAD_SIZE)
    cache = torch.empty(1, block_size, KV_HEADS, 1)
    kernel = mock.MagicMock(**{"__getitem__.side_effect": ReachedKernel})
    with (
        mock.patch.multiple(backend, _tq_full_dequant_kv=kernel, triton=mock.Mock()),
        contextlib.suppress(ReachedKernel),
    ):
        lengths = MAX_MODEL_LEN - len(chunk), MAX_MODEL_LEN
        impl._continuation_prefill(None, chunk, chunk, chunk, cache, None, *lengths, None, None)


def serve(backend, runner_module):
    workspace.reset_workspace_manager()
    workspace.init_workspace_manager(torch.device("cpu"))
    impl = attention(backend)
    at_capture = capture(runner_module, impl)
    for block_size in backend.TurboQuantAttentionBackend.get_supported_kernel_block_sizes():
        continue_longest_prefill(backend, impl, block_size)
    at_end = workspace.current_workspace_manager()._current_workspaces[0].nbytes
    return {"at capture": at_capture, "at end": at_end}


def probe():
    modules = {
        (label, runner): (load(BACKEND), load(name))
        for label, load in (("stock", stock), ("patched", patched))
        for runner, name in RUNNERS.items()
    }
    with (
        mock.patch.multiple(torch.accelerator, synchronize=mock.Mock(), empty_cache=mock.Mock()),
        mock.patch.object(torch.cuda, "mem_get_info", return_value=(0, 0)),
    ):
        return {" ".join(key): observed(serve, *pair) for key, pair in modules.items()}
