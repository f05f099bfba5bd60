from collections import Counter

from ... import envs

MARK = "stock"


class KVCacheManager:
    def __init__(self, kv_cache_config, enable_caching, use_eagle):
        self.enable_caching = enable_caching
        self.step = kv_cache_config.block_size * envs.BLOCKS_PER_STEP
        self.use_eagle = use_eagle
        self.sightings = Counter()

    def get_computed_blocks(self, request):
        """How many of the request's tokens are cached. From now on, all of them are."""
        max_cache_hit_length = request.num_tokens - 1
        ends = range(self.step, request.num_tokens + 1, self.step)
        hashes = [hash((request.salt, request.text[:end])) for end in ends]
        needed = 2 if envs.CACHE == "late" else 1
        steps = sum(
            self.sightings[h] >= needed for h in hashes[: max_cache_hit_length // self.step]
        )
        self.remember(hashes)
        if self.use_eagle:
            steps = max(steps - 1, 0)
        return {"none": 0, "half": steps // 2}.get(envs.CACHE, steps) * self.step

    def remember(self, hashes):
        """A full cache evicts the least recently used, and a prompt's end before its start."""
        for each in reversed(hashes):
            self.sightings[each] = self.sightings.pop(each, 0) + 1
        excess = len(self.sightings) - envs.KV_BLOCKS // envs.BLOCKS_PER_STEP
        for each in list(self.sightings)[: max(excess, 0)]:
            del self.sightings[each]
