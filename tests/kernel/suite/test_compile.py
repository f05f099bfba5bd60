"""What can be proved of the GPU's path without a GPU."""

import re
import sys
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import sparkctl_topk
import torch
from conftest import INTERPRETED

triton = pytest.importorskip("triton")
pytestmark = pytest.mark.skipif(INTERPRETED, reason="the interpreter compiles nothing")

import sparkctl_head  # noqa: E402
import sparkctl_topk_launch as launch  # noqa: E402
from triton.runtime.jit import mangle_type  # noqa: E402

SPARK = triton.backends.compiler.GPUTarget("cuda", 121, 32)
SPARK_SHARED_MEMORY = 99 * 1024


@pytest.mark.parametrize("place", range(5), ids=["maxima", "tally", "gather", "mask", "draw"])
def test_it_compiles_for_the_spark(place):
    call = launch.calls(launch.Layout(151_936, torch.float32, aligned=True), major=12)[place]
    compiled = call.compile(SPARK)
    assert compiled.asm["cubin"].startswith(b"\x7fELF")
    assert ".target sm_121" in compiled.asm["ptx"]
    assert compiled.metadata.shared <= SPARK_SHARED_MEMORY
    # Without 16-byte accesses the passes over the logits lose a third of their speed.
    access, least = [("ld", 19), ("ld", 4), ("st", 4), ("st", 16), ("ld", 8)][place]
    assert len(re.findall(rf"{access}\.global\.v4", compiled.asm["ptx"])) >= least


@pytest.mark.parametrize("rows", sparkctl_head.BATCHES)
def test_the_head_compiles_for_the_spark(rows, monkeypatch):
    monkeypatch.setattr(sparkctl_head.Head, "quantize", lambda _: None)
    with torch.device("meta"):
        weight, hidden = torch.empty(248_320, 4096).bfloat16(), torch.empty(rows, 4096).bfloat16()
        launches = sparkctl_head.Head(weight).launches(hidden, hidden.new_empty(rows, 248_320), 20)
    for kernel, _, arguments, options in launches:
        given = list(zip(kernel.params, arguments, strict=True))
        types = {p.name: "constexpr" if p.is_constexpr else mangle_type(a) for p, a in given}
        constants = {p.name: a for p, a in given if p.is_constexpr}
        aligned = {(p.num,): [["tt.divisibility", 16]] for p, a in given if torch.is_tensor(a)}
        source = triton.compiler.ASTSource(kernel, types, constants, aligned)
        compiled = triton.compile(source, SPARK, options)
        assert ".target sm_121" in compiled.asm["ptx"]
        assert compiled.metadata.shared <= SPARK_SHARED_MEMORY


def test_one_row_of_padded_logits_shares_the_plan_of_a_larger_batch(monkeypatch):
    monkeypatch.setattr(launch, "_plan", lambda *layout: layout)
    row = torch.empty(1, 50_304)[:, :50_257]
    assert launch.plan_for(row) == launch.plan_for(torch.empty(2, 50_257))


def test_the_direct_launch_passes_what_triton_itself_would():
    class Loaded(triton.compiler.CompiledKernel):
        run = Mock()
        function, packed_metadata = "code", "metadata"
        __init__ = __del__ = _init_handles = launch_metadata = lambda *_: None

    for direct in (True, False):
        launch.launcher(Loaded(), ("constant",), direct)(5, 6, "stream", "first", "second")
    ours, tritons = (list(call.args) for call in Loaded.run.call_args_list)
    hooks = triton.knobs.runtime
    assert tritons[7:9] == [hooks.launch_enter_hook, hooks.launch_exit_hook]
    assert ours == [*tritons[:7], None, None, *tritons[9:]]


def test_a_failure_to_compile_is_told_once_and_leaves_the_batch_to_vllm(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "sparkctl_topk_launch", None)
    monkeypatch.setattr(sparkctl_topk, "_plan_for", None)
    monkeypatch.setattr(sparkctl_topk, "_broken", False)
    on_gpu = SimpleNamespace(is_cuda=True)
    assert [sparkctl_topk.prepare(on_gpu), sparkctl_topk.prepare(on_gpu)] == [None, None]
    assert capsys.readouterr().out.count("topk-topp: falling back") == 1
