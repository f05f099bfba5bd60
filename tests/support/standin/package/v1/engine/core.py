import random
import time
from types import SimpleNamespace

from ... import envs
from ...logger import log
from ...model_executor.models.llama import END, LlamaModel
from ..core.kv_cache_manager import KVCacheManager
from ..sample.sampler import sample


class EngineCore:
    def __init__(self, flags):
        log(f"Initializing a V1 LLM engine with config: load_format={flags.load_format}")
        time.sleep(envs.START_SECONDS)
        self.model = LlamaModel(flags.load_format)
        config = SimpleNamespace(block_size=flags.block_size)
        self.cache = KVCacheManager(config, flags.enable_prefix_caching, flags.speculative_config)
        if envs.CRASH:
            raise ValueError("STANDIN_CRASH is set")
        log("engine ready")

    def run(self, request):
        """Yields what the prefill found, and then each new token."""
        if envs.FREEZE:
            time.sleep(3600)
        text = bytes(token % 256 for token in request["tokens"])
        scored = request.get("prompt_logprobs") is not None
        lookup = SimpleNamespace(text=text, num_tokens=len(text), salt=request.get("cache_salt"))
        looks = self.cache.enable_caching and not scored
        cached = self.cache.get_computed_blocks(lookup) if looks else 0
        yield {
            "queried": len(text) if looks else 0,
            "cached": cached,
            "scores": self.score(text) if scored else None,
            "embedding": self.model.embed(text) if "input" in request else None,
        }
        yield from self.decode(text, cached, request)

    def score(self, text):
        scores = [None]
        for position in range(1, len(text)):
            ranked = self.model.forward(text[:position])
            token = text[position]
            rank = ranked.index(token)
            scores.append(
                {
                    token: {"logprob": self.model.logprobs[rank], "rank": rank + 1},
                    ranked[0]: {"logprob": self.model.logprobs[0], "rank": 1},
                }
            )
        return scores

    def decode(self, text, cached, request):
        chance = random.Random(request.get("seed"))
        for _ in range(request["max_tokens"]):
            time.sleep(envs.TOKEN_SECONDS)
            ranked = list(zip(self.model.forward(text), self.model.logprobs, strict=False))
            token, logprob = sample(ranked, request, chance)
            ended = token == END and not request.get("ignore_eos")
            top = ranked[: request.get("logprobs") or 0]
            yield {"token": token, "logprob": logprob, "top": top, "ended": ended}
            if ended:
                return
            text += bytes([token])
