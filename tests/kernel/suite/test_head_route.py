"""Which servers, models and requests get the int8 head. test_two_ranks.py has a real engine."""

import sys
from types import SimpleNamespace as Fake
from unittest.mock import Mock

import numpy as np
import pytest
import sparkctl_head_route as hooks
import torch
from conftest import ON_GPU
from heads import alike_in_int8, gaussian, make

pytest.importorskip("triton")
SamplingParams = pytest.importorskip("vllm").SamplingParams

import msgspec  # noqa: E402
import sparkctl_head  # noqa: E402
from vllm.sampling_params import StructuredOutputsParams  # noqa: E402

pytestmark = pytest.mark.usefixtures("_kernels")

VOCAB, WIDTH = 512, 32


class UnquantizedEmbeddingMethod:
    pass


class Processor(torch.nn.Module):
    org_vocab_size, head_dtype, logits_as_input, scale = VOCAB, None, False, 1

    @hooks.projecting
    def _apply_head(self, lm_head, hidden_states, embedding_bias):
        return hidden_states @ lm_head.weight.T

    def forward(self, lm_head, hidden):
        return self._apply_head(lm_head, hidden, lm_head.bias)


class Bypassing(Processor):
    def _apply_head(self, lm_head, hidden_states, embedding_bias):
        return hidden_states @ lm_head.weight.T


class ParallelLMHead(torch.nn.Module):
    def __init__(self, weight):
        super().__init__()
        self.weight, self.bias, self.quant_method = weight, None, UnquantizedEmbeddingMethod()
        self.shard_indices = Fake(num_org_elements=VOCAB, org_vocab_start_index=0)


class Model(torch.nn.Module):
    def __init__(self, weight):
        super().__init__()
        self.processor, self.head = Processor(), ParallelLMHead(weight)

    def compute_logits(self, hidden):
        return self.processor(self.head, hidden)


class Worker:
    def __init__(self, kind=gaussian):
        weight, self.hidden = make(kind, VOCAB, WIDTH, 1, torch.float16)
        self.model, self.drafter, self.device = Model(weight), None, weight.device
        self.model_runner = Fake(model_memory_usage=100)
        self.model_config = Fake(runner_type="generate", is_diffusion=False, dtype=weight.dtype)
        vars(self.model_config).update(
            logits_processors=None, enable_sleep_mode=False, get_hidden_size=lambda: WIDTH
        )
        self.vllm_config = Fake(lora_config=None, weight_transfer_config=None)
        self.vllm_config.parallel_config = Fake(worker_extension_cls="", enable_elastic_ep=False)
        self.get_model, self.get_draft_model = lambda: self.model, lambda: self.drafter

    @hooks.loading
    def load_model(self):
        pass

    @hooks.reloading
    def reload_weights(self):
        self.model.head.weight.neg_()

    @hooks.stepping
    def execute_model(self, scheduled):
        return self.model.compute_logits(self.hidden)

    def step(self, **params):
        new = Fake(req_id="a", sampling_params=SamplingParams(**params))
        return self.execute_model(
            Fake(finished_req_ids=["a"], scheduled_new_reqs=[new], num_scheduled_tokens={"a": 1})
        )


def calls():
    [head] = hooks.route.heads.values()
    return head.counters[1].item()


@pytest.fixture(autouse=True)
def _one_rank(monkeypatch):
    alone = Fake(get_pp_group=lambda: Fake(is_last_rank=True))
    monkeypatch.setitem(sys.modules, "vllm.distributed", alone)
    if not ON_GPU:
        monkeypatch.setattr(sparkctl_head, "BATCHES", (1,))  # The interpreter is slow.


@pytest.mark.parametrize(
    ("params", "needed"),
    [
        ({"temperature": 0, "top_k": 50}, 1),
        ({"top_k": 20, "top_p": 0.9, "min_p": 0.1, "seed": 1, "stop": ["x"]}, 20),
        ({"top_k": 20, "min_tokens": 2, "stop_token_ids": [1, 2, 3]}, 23),
        ({"top_p": 0.9}, hooks.ALL),
        *(
            ({"top_k": 5, name: value}, hooks.ALL)
            for name, value in {
                "logprobs": 0,
                "prompt_logprobs": 0,
                "presence_penalty": 0.5,
                "frequency_penalty": -0.5,
                "repetition_penalty": 1.1,
                "logit_bias": {1: 5.0},
                "allowed_token_ids": [1],
                "bad_words": ["x"],
                "structured_outputs": StructuredOutputsParams(json_object=True),
            }.items()
        ),
    ],
    ids=lambda each: "+".join(each) if isinstance(each, dict) else "",
)
def test_how_many_logits_a_request_needs(params, needed):
    assert hooks.logits_needed(SamplingParams(**params)) == needed


class Incomparable:
    def __eq__(self, other):
        raise TypeError

    __hash__ = None


@pytest.mark.parametrize("default", [None, 0, "", (), []], ids=repr)
@pytest.mark.parametrize(
    "value",
    [
        np.array([[1, 2]]),
        np.zeros(1),
        np.zeros(0),
        [np.zeros(2)],
        torch.zeros(2),
        {"a": np.zeros(2)},
        Incomparable(),
        1,
        "x",
    ],
    ids=lambda each: type(each).__name__,
)
def test_an_unknown_parameter_of_any_type_takes_the_full_product(default, value):
    fields = [("temperature", float, 0), ("min_tokens", int, 0), ("new", object, default)]
    params = msgspec.defstruct("Params", fields)
    assert hooks.logits_needed(params()) == 1
    assert hooks.logits_needed(params(new=value)) == hooks.ALL


def with_a_third_dimension(worker):
    plain = worker.model.compute_logits
    worker.model.compute_logits = lambda hidden: plain(hidden[None])


def masks_a_token(worker):
    plain = worker.model.compute_logits
    worker.model.compute_logits = lambda h: plain(h).index_fill_(1, torch.tensor([3]), -torch.inf)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda w: setattr(w.model.head, "quant_method", Fake()), "quantized already"),
        (lambda w: setattr(w.model.processor, "head_dtype", torch.float32), "head_dtype"),
        (lambda w: setattr(w.model.processor, "scale", -1), "not in the order"),
        (lambda w: setattr(w.vllm_config, "lora_config", True), "LoRA"),
        (lambda w: setattr(w.model_config, "enable_sleep_mode", True), "sleep mode"),
        (lambda w: setattr(w.model_config, "logits_processors", ["mine"]), "custom logits"),
        (lambda w: setattr(w.vllm_config.parallel_config, "enable_elastic_ep", True), "elastic"),
        (lambda w: setattr(w.model.head, "bias", torch.ones(VOCAB)), "a bias"),
        (lambda w: setattr(w.model, "processor", Bypassing()), "a product of its own"),
        (with_a_third_dimension, "hidden states"),
        (masks_a_token, "changes the logits"),
    ],
)
def test_a_head_that_is_left_alone_says_why_and_costs_nothing(change, said, capsys):
    worker = Worker()
    change(worker)
    worker.load_model()
    worker.step(temperature=0)
    [line] = capsys.readouterr().out.splitlines()
    assert line.startswith("fast-lm-head: left the head alone")
    assert said in line
    assert (hooks.route.heads, worker.model_runner.model_memory_usage) == ({}, 100)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda m: m.setattr(hooks, "ENABLED", False), "SPARKCTL_LM_HEAD"),
        (lambda m: m.setattr(hooks, "entry_points", lambda group: ["mine"]), "custom logits"),
        (lambda m: m.setenv("VLLM_BATCH_INVARIANT", "1"), "batch invariance"),
        (lambda m: m.setenv("VLLM_COMPUTE_NANS_IN_LOGITS", "1"), "NaN"),
        (lambda m: m.setenv("VLLM_RAISE_ON_LOGIT_NANS", "1"), "NaN"),
        (
            lambda m: (m.setenv("TRITON_INTERPRET", "0"), m.setattr(torch.version, "hip", "6")),
            "NVIDIA",
        ),
    ],
)
@pytest.mark.parametrize("logits", ["plain", "none"])
def test_a_rank_with_a_reason_of_its_own_still_joins_the_others_all_gather(
    change, said, logits, monkeypatch, capsys
):
    worker = Worker()
    plain = worker.model.compute_logits
    gathers = worker.model.compute_logits = Mock(
        side_effect=plain if logits == "plain" else lambda hidden: [plain(hidden), None][1]
    )
    change(monkeypatch)
    worker.load_model()
    assert gathers.call_count == 1
    [line] = capsys.readouterr().out.splitlines()
    assert line.startswith("fast-lm-head: left the head alone")
    assert said in line
    assert (hooks.route.heads, worker.model_runner.model_memory_usage) == ({}, 100)


def test_a_drafters_head_with_a_bias_gets_no_copy(capsys):
    worker = Worker()
    worker.drafter = Model(worker.model.head.weight.clone())
    worker.drafter.head.bias = torch.ones(VOCAB)
    worker.vllm_config.speculative_config = Fake(draft_sample_method="greedy")
    worker.load_model()
    assert len(hooks.route.heads) == 1
    assert "the drafter keeps the full product: its head has a bias" in capsys.readouterr().out


def test_kernels_that_are_wrong_on_this_card_are_not_used(monkeypatch, capsys):
    right = sparkctl_head.Head.logits
    monkeypatch.setattr(sparkctl_head.Head, "logits", lambda *given: right(*given).roll(1, 1))
    Worker().load_model()
    assert capsys.readouterr().out.startswith("fast-lm-head: falling back")
    assert not hooks.route.heads


@pytest.mark.parametrize(("method", "used"), [("greedy", 1), ("probabilistic", 0)])
def test_a_drafter_shares_the_copy_unless_it_samples(method, used):
    worker = Worker()
    worker.drafter = Model(worker.model.head.weight)
    worker.vllm_config.speculative_config = Fake(draft_sample_method=method)
    worker.load_model()
    worker.drafter.compute_logits(worker.hidden)
    assert calls() == used
    assert worker.model_runner.model_memory_usage == 100 + VOCAB * (sparkctl_head.ESTIMATE.step + 8)


def test_reloaded_weights_reach_the_copy():
    worker = Worker()
    worker.load_model()
    worker.reload_weights()
    assert worker.step(temperature=0).argmax() == worker.step().argmax()
    assert calls() == 1


@pytest.mark.parametrize(("kind", "pauses"), [(gaussian, False), (alike_in_int8, True)])
def test_a_bound_that_rules_out_too_little_pauses_it(kind, pauses, monkeypatch, capsys):
    monkeypatch.setattr(hooks, "REVIEW_STEPS", 2)
    worker = Worker(kind)
    worker.load_model()
    for _ in range(4):
        worker.step(temperature=0).cpu()
    assert calls() == (0 if pauses else 1)
    assert ("take the full product" in capsys.readouterr().out) == pauses
