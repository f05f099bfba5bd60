"""Which servers, models and requests get the int8 head. test_two_ranks.py has a real engine."""

import sys
from types import SimpleNamespace as Fake

import pytest
import sparkctl_head_route as hooks
import torch
from conftest import ON_GPU
from heads import alike_in_int8, gaussian, make

pytest.importorskip("triton")
SamplingParams = pytest.importorskip("vllm").SamplingParams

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
        return self._apply_head(lm_head, hidden, None)


class Model(torch.nn.Module):
    def __init__(self, weight):
        super().__init__()
        shard = Fake(num_org_elements=VOCAB, org_vocab_start_index=0)
        self.processor = Processor()
        self.head = Fake(
            weight=weight, shard_indices=shard, quant_method=UnquantizedEmbeddingMethod()
        )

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
        self.vllm_config.parallel_config = Fake(worker_extension_cls="")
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
