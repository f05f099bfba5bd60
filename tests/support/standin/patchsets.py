"""Patch sets for the stand-in. CACHE, HALF_CACHE, CRASH and GARBAGE fit real vLLM 0.29.0 too."""

import yaml

MANAGER = "vllm/v1/core/kv_cache_manager.py"
MODEL = "vllm/model_executor/models/llama.py"
SAMPLER = "vllm/v1/sample/sampler.py"
ENGINE = "vllm/v1/engine/core.py"
MARKED_FILES = (MANAGER, MODEL, SAMPLER)


def edit(name, file, find, replace, **more):
    """A patch set of one edit."""
    edits = [{"file": file, "find": find, "replace": replace}]
    return {"name": name, "version": "1.0.0", "summary": f"{name}.", "edits": edits, **more}


def marking(mark, name=None):
    """A harmless patch set that sets MARK in three files. Five letters keep their sizes."""
    edits = [
        {"file": file, "find": 'MARK = "stock"\n', "replace": f'MARK = "{mark}"\n'}
        for file in MARKED_FILES
    ]
    return {"name": name or mark, "version": "1.0.0", "summary": "Marks files.", "edits": edits}


def write_patchset(project, patchset):
    folder = project / "patchsets" / patchset["name"]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "patchset.yaml").write_text(yaml.safe_dump(patchset, sort_keys=False))
    return folder


_LONGEST_HIT = "        max_cache_hit_length = request.num_tokens - 1\n"

HARMLESS = edit(
    "harmless",
    ENGINE,
    '        log("engine ready")\n',
    '        log("harmless engaged")\n        log("engine is ready")\n',
    confirm=["harmless engaged"],
)
ON_REQUEST = edit(
    "on-request",
    SAMPLER,
    "    return ranked[:top_k]\n",
    '    print(f"top-k path reached with {top_k}", flush=True)\n    return ranked[0:top_k]\n',
    exercise=[{"prompt": "Hi", "top_k": 20, "seed": 1}],
    confirm=["top-k path reached with 20"],
)
CRASH = edit(
    "crash",
    MANAGER,
    "        self.enable_caching = enable_caching\n",
    "        self.enable_caching = kv_cache_config.enable_caching\n",
)
CACHE = edit("no-cache", MANAGER, _LONGEST_HIT, "        max_cache_hit_length = 0\n")
HALF_CACHE = edit(
    "half-cache", MANAGER, _LONGEST_HIT, "        max_cache_hit_length = request.num_tokens // 2\n"
)
GARBAGE = edit(
    "garbage",
    MODEL,
    "        self.scaling = self.head_dim**-0.5\n",
    "        self.scaling = self.head_dim**0.5\n",
)
FREEZE = edit("freeze", ENGINE, "        if envs.FREEZE:\n", "        if not envs.FREEZE:\n")
