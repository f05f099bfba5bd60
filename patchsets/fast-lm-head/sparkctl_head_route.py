"""Leads vLLM's LM heads to sparkctl_head. Installed by sparkctl's fast-lm-head.

The worker sees every request's sampling parameters, whichever model runner it has. So before each
step it works out how many of the largest logits the batch needs, and the head reads that number.
"""

import functools
import os
from collections.abc import Callable
from enum import Enum
from importlib.metadata import entry_points
from typing import Any

import torch

ENABLED = os.environ.get("SPARKCTL_LM_HEAD") != "0"
ALL = 1 << 30  # As a number of logits.

# What a request may set and still need only its largest logits. Any other parameter must be at
# its default, so one that a later vLLM adds gets the full product.
HARMLESS = {
    *("n", "temperature", "top_k", "top_p", "min_p", "seed", "max_tokens", "min_tokens"),
    *("stop", "stop_token_ids", "ignore_eos", "repetition_detection", "thinking_token_budget"),
    *("detokenize", "skip_special_tokens", "spaces_between_special_tokens", "flat_logprobs"),
    *("include_stop_str_in_output", "output_kind", "output_text_buffer_length", "stream_interval"),
    *("skip_clone", "skip_reading_prefix_cache", "routed_experts_prompt_start", "watermarking"),
    "extra_args",  # Only custom logits processors read it, and with those the head is left alone.
}
REVIEW_STEPS = 256
PAUSE_STEPS = 32 * REVIEW_STEPS
MOST_RESCORED = 1 / 3  # Of the vocabulary. At a half, no bytes would be saved.
PLAIN_METHODS = ("UnquantizedEmbeddingMethod", "UnquantizedLinearMethod")

Method = Callable[..., Any]


class LeftAlone(Exception):
    """Says why a head keeps the full product."""


def logits_needed(params: Any) -> int:
    """How many of the largest logits decide a request's next token."""
    if params is None:
        return ALL
    for name, default in _defaults(type(params)).items():
        if _comparable(getattr(params, name)) != default:
            return ALL
    k = 1 if params.temperature == 0 else params.top_k if params.top_k > 0 else ALL
    # Until `min_tokens`, the sampler masks the stop tokens, and others move up.
    return k + (len(params.all_stop_token_ids) if params.min_tokens else 0)


@functools.cache
def _defaults(params_class: Any) -> dict[str, Any]:
    """Of the parameters that are not harmless. A private one follows from a public one."""
    plain = params_class()
    names = [name for name in plain.__struct_fields__ if not name.startswith("_")]
    return {name: _comparable(getattr(plain, name)) for name in names if name not in HARMLESS}


def _comparable(value: Any) -> Any:
    """Anything but a scalar or an empty collection equals nothing: an array's `!=` is no bool."""
    if value is None or isinstance(value, int | float | str | Enum):
        return value
    return None if isinstance(value, list | tuple | dict | set) and not value else object()


class Route:
    """One worker's heads, and what its current step needs of them."""

    def __init__(self) -> None:
        self.heads: dict[int, Any] = {}  # By the address of the weights, which heads may share.
        self.target: Any = None
        self.drafters: set[Any] = set()
        self.max_k = self.always_masked = 0
        self.requests: dict[str, int] = {}
        self.k = ALL
        self.warming_up = self.announced = False
        self.steps = self.paused_until = 0
        self.counted: torch.Tensor | None = None
        self.asked: list[Any] | None = None  # While `_find_head` runs, the calls of `logits`.

    def attach(self, worker: Any) -> None:
        """Makes the int8 copies, and counts them among the weights for vLLM's KV sizing."""
        if reason := _unfit_server(worker):
            raise LeftAlone(reason)
        try:
            processor, lm_head = _find_head(worker)
        finally:  # Not before: that has an all-gather, in which the other ranks would wait.
            if reason := _unfit_host(worker):
                raise LeftAlone(reason)
        self._add(processor, lm_head, "the model's head")
        self.target = processor
        self.always_masked = len(getattr(worker.model_config, "masked_token_ids", None) or ())
        try:
            self._attach_drafter(worker)
        except LeftAlone as reason:
            _say(f"the drafter keeps the full product: {reason}")
        worker.model_runner.model_memory_usage += sum(head.nbytes for head in self.heads.values())

    def _attach_drafter(self, worker: Any) -> None:
        if (drafter := worker.get_draft_model()) is None:
            return
        if worker.vllm_config.speculative_config.draft_sample_method != "greedy":
            raise LeftAlone("it samples from all logits")
        modules = list(drafter.modules())
        processors = [each for each in modules if hasattr(each, "_apply_head")]
        lm_heads = [each for each in modules if type(each).__name__ == "ParallelLMHead"]
        if any(getattr(each, "bias", None) is not None for each in lm_heads):
            raise LeftAlone("its head has a bias")
        for lm_head in lm_heads:
            if processors:
                self._add(processors[0], lm_head, "the drafter's head")
        self.drafters.update(processors)

    def _add(self, processor: Any, lm_head: Any, name: str) -> None:
        import sparkctl_head  # It needs Triton, which a CPU host lacks.

        if type(lm_head.quant_method).__name__ not in PLAIN_METHODS:
            raise LeftAlone(f"it is quantized already ({type(lm_head.quant_method).__name__})")
        weight, shard = lm_head.weight, lm_head.shard_indices
        if weight.data_ptr() in self.heads:
            return
        real = min(shard.num_org_elements, processor.org_vocab_size - shard.org_vocab_start_index)
        if processor.head_dtype not in (None, weight.dtype):
            raise LeftAlone(f"head_dtype is {processor.head_dtype}")
        if reason := sparkctl_head.unfit(weight, real):
            raise LeftAlone(reason)
        head = sparkctl_head.Head(weight, real)
        if not head.errors.isfinite().all():
            raise LeftAlone("some of its weights are not finite")
        for rows in sparkctl_head.BATCHES:
            _compile_and_check(head, rows)
        self.heads[weight.data_ptr()], self.max_k = head, sparkctl_head.MAX_K
        _say(
            f"made an int8 copy of {name}, {len(weight):,} x {weight.shape[1]:,}. "
            f"It takes {head.nbytes / 2**20:,.0f} MiB, which count as weights."
        )

    def begin_step(self, scheduled: Any) -> None:
        for request_id in scheduled.finished_req_ids:
            self.requests.pop(request_id, None)
        for request in scheduled.scheduled_new_reqs:
            self.requests[request.req_id] = logits_needed(request.sampling_params)
        needs = (self.requests.get(each, ALL) for each in scheduled.num_scheduled_tokens)
        self.k = max(needs, default=ALL) + self.always_masked
        self.steps += 1
        if self.steps % REVIEW_STEPS == 0:
            self._review()

    def _review(self) -> None:
        """Pauses where the bound rules out too little. It judges by the counters of the review
        before, which have long since arrived, and so never waits for the GPU."""
        head = next(iter(self.heads.values()))
        if self.counted is None:
            pinned = head.counters.is_cuda
            self.counted = torch.zeros(2, dtype=torch.int64, device="cpu", pin_memory=pinned)
        scored, calls = self.counted.tolist()
        self.counted.copy_(head.counters, non_blocking=True)
        head.counters.zero_()
        if self.steps >= self.paused_until and scored > MOST_RESCORED * calls * len(head.weight):
            self.paused_until = self.steps + PAUSE_STEPS
            _say(
                f"{scored // calls:,} tokens a step had to be scored again, "
                f"so the next {PAUSE_STEPS:,} steps take the full product"
            )

    def logits(self, processor: Any, lm_head: Any, hidden: torch.Tensor) -> torch.Tensor | None:
        """None where the full product is needed."""
        if self.asked is not None:
            self.asked.append((processor, lm_head, hidden))
        if processor is self.target:
            # A graph would keep this step's k for later steps.
            capturing = hidden.is_cuda and torch.cuda.is_current_stream_capturing()
            k = ALL if self.warming_up or capturing else self.k
        else:
            k = 1 if processor in self.drafters else ALL
        if k > self.max_k or self.steps < self.paused_until:
            return None
        weight = getattr(lm_head, "weight", None)
        head = None if weight is None else self.heads.get(weight.data_ptr())
        if head is None or not head.serves(hidden):
            return None
        if processor is self.target and not self.announced:
            self.announced = True
            _say("engaged")
        return head.logits(hidden, k)


def _unfit_server(worker: Any) -> str | None:
    """The reasons that all ranks share, since they come from the server's arguments."""
    config, model = worker.vllm_config, worker.model_config
    reasons = {
        "this model does not sample token by token": model.runner_type != "generate"
        or model.is_diffusion,
        "LoRA adds to the logits": config.lora_config,
        "a custom logits processor may need all logits": model.logits_processors,
        "sleep mode, weight transfer or a worker extension may change the weights": (
            model.enable_sleep_mode
            or config.weight_transfer_config
            or config.parallel_config.worker_extension_cls
        ),
        "elastic expert parallelism gives a new worker its weights after loading": (
            config.parallel_config.enable_elastic_ep
        ),
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


def _unfit_host(worker: Any) -> str | None:
    """The reasons that one rank may have alone."""
    reasons = {
        "SPARKCTL_LM_HEAD is 0": not ENABLED,
        "it needs an NVIDIA GPU": os.environ.get("TRITON_INTERPRET") != "1"
        and (worker.device.type != "cuda" or torch.version.hip),
        "a custom logits processor may need all logits": entry_points(
            group="vllm.logits_processors"
        ),
        "batch invariance is on": _is_on("VLLM_BATCH_INVARIANT"),
        "vLLM looks for NaN in the logits, which the copy would hide": (
            _is_on("VLLM_COMPUTE_NANS_IN_LOGITS") or _is_on("VLLM_RAISE_ON_LOGIT_NANS")
        ),
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


def _is_on(variable: str) -> bool:
    return os.environ.get(variable, "0") != "0"


def _find_head(worker: Any) -> tuple[Any, Any]:
    """Asks the model for logits once, to see which head it uses and what it does afterwards.

    A model that masked or moved logits could bring estimates to the top.
    """
    from vllm.distributed import get_pp_group  # vLLM imports this module while it loads.

    if not get_pp_group().is_last_rank:
        raise LeftAlone("another pipeline stage has the head")
    model, given, asked = worker.get_model(), [], []

    def record(processor: Any, arguments: tuple[Any, ...], logits: torch.Tensor) -> None:
        given.append(logits.clone())

    processors = [each for each in model.modules() if hasattr(each, "_apply_head")]
    hooks = [each.register_forward_hook(record) for each in processors]
    width = worker.model_config.get_hidden_size()
    hidden = torch.linspace(-1, 1, width, device=worker.device).to(worker.model_config.dtype)
    route.asked = asked
    try:
        logits = model.compute_logits(hidden[None])
    except Exception as error:
        raise LeftAlone(f"the model computes logits in a way of its own: {error!r}") from error
    finally:
        route.asked = None
        for hook in hooks:
            hook.remove()
    if len(given) != 1 or not torch.equal(given[0], logits):
        raise LeftAlone("the model changes the logits that its head gives")
    if len(asked) != 1:
        raise LeftAlone("it has a bias, or the model has a product of its own")
    processor, lm_head, states = asked[0]
    if states.dim() != 2 or states.dtype != hidden.dtype:
        raise LeftAlone(f"its hidden states are {list(states.shape)} of {states.dtype}")
    if processor.logits_as_input or processor.scale <= 0:
        raise LeftAlone("the model's logits are not in the order that its head gives")
    return processor, lm_head


def _compile_and_check(head: Any, rows: int) -> None:
    """Holds the kernels to the full product on this very card, before any request meets them."""
    generator = torch.Generator(head.weight.device).manual_seed(0)
    hidden = head.weight.new_empty(rows, head.weight.shape[1]).normal_(generator=generator)
    full = torch.nn.functional.linear(hidden, head.weight)[:, : head.real].float()
    top = head.logits(hidden, 20)[:, : head.real].float().topk(20)
    for expected in (full.topk(20).values, full.gather(1, top.indices)):
        torch.testing.assert_close(top.values, expected, rtol=2**-6, atol=full.std().item() / 256)
    head.counters.zero_()


def _say(line: str) -> None:
    # Printed, since a logging level must not hide the proof that this ran.
    print(f"fast-lm-head: {line}", flush=True)


route = Route()


def loading(load_model: Method) -> Method:
    """Decorates `Worker.load_model`."""

    @functools.wraps(load_model)
    def load_and_copy(worker: Any, *args: Any, **named: Any) -> None:
        global route
        load_model(worker, *args, **named)
        route = Route()
        try:
            with torch.no_grad():
                route.attach(worker)
        except LeftAlone as reason:
            _say(f"left the head alone: {reason}")
        except Exception as error:  # A server outlives this. A rollout rolls back.
            route = Route()
            _say(f"falling back to the full product: {error!r}")

    return load_and_copy


def reloading(reload_weights: Method) -> Method:
    """Decorates `Worker.reload_weights`."""

    @functools.wraps(reload_weights)
    def reload_and_copy(worker: Any, *args: Any, **named: Any) -> Any:
        try:
            return reload_weights(worker, *args, **named)
        finally:
            for head in route.heads.values():
                head.quantize()

    return reload_and_copy


def warming_up(warm_up: Method) -> Method:
    """Decorates `Worker.compile_or_warm_up_model`, whose made-up requests prove nothing."""

    @functools.wraps(warm_up)
    def warm_up_and_serve(worker: Any, *args: Any, **named: Any) -> Any:
        route.warming_up = True
        times = warm_up(worker, *args, **named)
        route.warming_up, route.k = False, ALL
        for head in route.heads.values():
            head.counters.zero_()
        return times

    return warm_up_and_serve


def stepping(execute_model: Method) -> Method:
    """Decorates `Worker.execute_model`."""

    @functools.wraps(execute_model)
    def note_and_execute(worker: Any, scheduler_output: Any, *args: Any, **named: Any) -> Any:
        if route.heads:
            route.begin_step(scheduler_output)
        return execute_model(worker, scheduler_output, *args, **named)

    return note_and_execute


def projecting(full_product: Method) -> Method:
    """Decorates `LogitsProcessor._apply_head`, which gives one rank's share of the logits.

    The top k of the whole are among the top k of the shares, so ranks need not talk.
    """

    @functools.wraps(full_product)
    def apply_head(processor: Any, lm_head: Any, hidden_states: Any, embedding_bias: Any) -> Any:
        if embedding_bias is None and not torch.compiler.is_compiling():
            logits = route.logits(processor, lm_head, hidden_states)
            if logits is not None:
                return logits
        return full_product(processor, lm_head, hidden_states, embedding_bias)

    return apply_head
