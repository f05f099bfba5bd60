"""The route's switches, and the line that confirms it."""

import importlib
from unittest.mock import Mock

import numpy as np
import pytest
import sparkctl_topk
import sparkctl_topk_route as route
import torch


def sample(largest):
    """Returns vLLM's own function, to ask whether it ran."""
    stock = Mock()
    k = route.note_largest(torch.tensor([largest]), np.array([largest]))
    route.masking(stock)(torch.randn(1, 300), k, None, has_topp_only_rows=False)
    return stock


@pytest.fixture(autouse=True)
def _as_at_start_up(monkeypatch):
    monkeypatch.setattr(sparkctl_topk, "_announced", set())
    for switch in route.SWITCHES:
        monkeypatch.delenv(switch, raising=False)
    importlib.reload(route)


def test_only_the_first_real_call_is_announced(capsys):
    def compile_or_warm_up_model():
        return sample(50)

    assert not compile_or_warm_up_model().called
    assert sample(129).call_args.kwargs == {"has_topp_only_rows": False}
    assert capsys.readouterr().out == ""
    assert not sample(128).called
    assert capsys.readouterr().out.startswith("topk-topp: engaged, masking")
    assert not sample(20).called
    assert capsys.readouterr().out == ""


def test_a_large_k_compiles_ahead_and_a_greedy_batch_does_not(monkeypatch):
    monkeypatch.setattr(sparkctl_topk, "prepare", Mock())
    route.masking(Mock())(torch.randn(1, 300).bfloat16(), None, None)
    assert not sparkctl_topk.prepare.called
    sample(299)
    assert sparkctl_topk.prepare.called


@pytest.mark.parametrize("switch", ["SPARKCTL_TOPK", "RADIANCE_TOPK_COMPOSITE"])
def test_a_switch_leaves_vllm_its_own_functions(switch, monkeypatch, capsys):
    monkeypatch.setenv(switch, "0")
    importlib.reload(route)
    assert route.masking(print) is route.drawing(print) is print
    assert capsys.readouterr().err.startswith("topk-topp: switched off")


@pytest.mark.usefixtures("_kernels")
def test_the_draw_stands_in_for_flashinfer_only_where_k_is_small():
    stock, logits = Mock(), torch.arange(300.0)[None]
    small = route.note_largest(torch.tensor([1]), np.array([1]))
    assert route.drawing(stock)(logits, small, None, {}).tolist() == [299]
    assert route.drawing(stock)(logits, None, torch.tensor([0.5]), {}) is stock.return_value
