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
    k = route.note_values(torch.tensor([largest]), np.array([largest]))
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
    assert capsys.readouterr().out == ""
    assert not sample(300).called
    assert capsys.readouterr().out.startswith("topk-topp: engaged, masking")
    assert not sample(20).called
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(("largest", "ours"), [(3072, True), (3073, False), (5000, True)])
def test_only_a_k_of_thousands_is_left_to_vllm(largest, ours, monkeypatch):
    monkeypatch.setattr(sparkctl_topk, "prepare", Mock(return_value=None))
    stock, k = Mock(), np.array([5, largest])
    noted = route.note_values(torch.tensor(k, device="cpu"), k)
    route.masking(stock)(torch.randn(2, 5000, device="cpu"), noted, None)
    assert stock.called != ours
    assert sparkctl_topk.prepare.called


def test_a_batch_with_neither_k_nor_p_is_left_to_vllm(capsys):
    stock = Mock()
    route.masking(stock)(torch.randn(1, 300), None, None, has_topp_only_rows=False)
    assert stock.call_args.kwargs == {"has_topp_only_rows": False}
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("switch", ["SPARKCTL_TOPK", "RADIANCE_TOPK_COMPOSITE"])
def test_a_switch_leaves_vllm_its_own_functions(switch, monkeypatch, capsys):
    monkeypatch.setenv(switch, "0")
    importlib.reload(route)
    assert route.masking(print) is route.drawing(print) is print
    assert capsys.readouterr().err.startswith("topk-topp: switched off")


@pytest.mark.usefixtures("_kernels")
def test_the_draw_stands_in_for_flashinfer():
    stock, logits = Mock(), torch.arange(300.0)[None]
    small = route.note_values(torch.tensor([1]), np.array([1]))
    assert route.drawing(stock)(logits, small, None, {}).tolist() == [299]
    assert route.drawing(stock)(logits, None, torch.tensor([0.5]), {}).tolist() == [299]
    assert not stock.called
