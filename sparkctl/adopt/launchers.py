"""Recipes of eugr/spark-vllm-docker (version 1) and of sparkrun (version 2)."""

import json
import operator
import re
import shlex
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

import pydantic

from sparkctl.adopt import arguments, shell
from sparkctl.adopt.draft import PlayDraft
from sparkctl.documents import Place, find_yaml, parse_yaml, read_text, suggestion, validate
from sparkctl.errors import BadInput, Refused

_BACKEND = "--distributed-executor-backend"
_PLACEHOLDER = re.compile(r"\{([\w.-]+)\}")
_MOST_NESTED = 10
_SIZES = {"tp": "tensor_parallel", "pp": "pipeline_parallel", "dp": "data_parallel"}
_ONLY_DESCRIBES = {
    *("name", "description", "metadata", "benchmark", "readiness", "mode", "max_nodes"),
    *("sparkrun_version", "min_sparkrun_version", "runtime_version"),
}
# vLLM has these on by default, so `false` must be said.
_NEGATED = {
    *("enable_prefix_caching", "enable_chunked_prefill", "async_scheduling"),
    *("enable_flashinfer_autotune", "scheduler_reserve_full_isl"),
}
_A_SPARK = {
    "platform": "dgx-spark",
    "vendor": "nvidia",
    "accelerator": "gb10",
    "arch": "sm_121",
    "memory_gb": 121,
    "gpus_per_node": 1,
    "runtime": "vllm-distributed",
    "runtime_family": "vllm",
}
_TESTS: dict[str, Callable[[Any, Any], bool]] = {
    "eq": lambda fact, wanted: str(fact) == str(wanted),
    "ne": lambda fact, wanted: str(fact) != str(wanted),
    "in": lambda fact, wanted: str(fact) in map(str, wanted),
    "not_in": lambda fact, wanted: str(fact) not in map(str, wanted),
    "gt": operator.gt,
    "gte": operator.ge,
    "lt": operator.lt,
    "lte": operator.le,
}
_RETIRED_IMAGE = re.compile(r"(ghcr\.io/spark-arena/dgx-vllm-eugr-nightly)-tf5(:latest)")
_DOCKER_OPTIONS = {
    "shm_size": "--shm-size",
    "ipc": "--ipc",
    "memory_limit": "--memory",
    "cap_add": "--cap-add",
    "security_opt": "--security-opt",
    "ulimit": "--ulimit",
    "devices": "--device",
}

Settings = Annotated[dict[str, Any], pydantic.BeforeValidator(lambda value: value or {})]
_listed = pydantic.BeforeValidator(lambda v: v if isinstance(v, list) else [v] if v else [])


class Override(pydantic.BaseModel):
    when: Settings = {}
    defaults: Settings = {}
    env: Settings = {}
    container: str | None = None


class LauncherRecipe(pydantic.BaseModel, extra="allow"):
    recipe_version: str | float = "2"
    runtime: str = "vllm"
    container: str | None = None
    model: str | None = None
    model_revision: str | int | None = None
    command: str | None = None
    defaults: Settings = {}
    env: Settings = {}
    mods: Annotated[list[str], _listed] = []
    pre_exec: Annotated[list[Any], _listed] = []
    build_args: Annotated[list[str], _listed] = []
    executor_config: Settings = {}
    overrides: Annotated[list[Override], _listed] = []
    min_nodes: int = 1
    cluster_only: bool = False
    solo_only: bool = False


def is_launcher_recipe(data: Mapping[str, Any]) -> bool:
    return any(key in data for key in ("recipe_version", "container", "runtime", "include")) or (
        isinstance(data.get("model"), str)
    )


def read_launcher_recipe(
    path: Path, data: dict[str, Any], settings: Mapping[str, str]
) -> PlayDraft:
    """`settings` take the place of the recipe's `defaults`."""
    recipe = validate(_with_includes(path, data), LauncherRecipe, Place(str(path), 1))
    if "vllm" not in recipe.runtime.lower():
        raise Refused(f"{path} has the runtime {recipe.runtime!a}, and sparkctl runs only vLLM")
    draft = PlayDraft(origin=path.name, image=recipe.container)
    _check_settings(path, recipe, settings)
    is_eugr = str(recipe.recipe_version) in ("1", "1.0")
    (_read_eugr if is_eugr else _read_sparkrun)(recipe, settings, draft)
    if not draft.image:
        raise BadInput(f"{path}: it names no `container`")
    if arguments.value_of(draft.args, _BACKEND) == "ray":
        draft.args = arguments.without(draft.args, [_BACKEND])
        draft.left_out.append(f"{_BACKEND} ray: sparkctl starts the ranks itself, without Ray")
    _count_nodes(recipe, draft)
    for name in recipe.mods:
        _find_mod(path, name, draft)
    if "/" not in draft.image:
        build = shlex.join(["./build-and-copy.sh", "-t", draft.image, *recipe.build_args])
        draft.notes.append(f"{draft.image} is a local image. If no host has it, run {build}")
    unread = [key for key, value in (recipe.model_extra or {}).items() if value]
    draft.left_out += [
        f"{key}: a play has no such key" for key in unread if key not in _ONLY_DESCRIBES
    ]
    return draft


def _check_settings(path: Path, recipe: LauncherRecipe, settings: Mapping[str, str]) -> None:
    known = {*recipe.defaults, *_PLACEHOLDER.findall(recipe.command or "")}
    for key in settings if recipe.command else ():
        if key not in known:
            hint = suggestion(key, known) or f"It has: {', '.join(sorted(known)) or 'none'}."
            raise BadInput(f"{path} has no setting {key!r}", hint)


def _read_eugr(recipe: LauncherRecipe, settings: Mapping[str, str], draft: PlayDraft) -> None:
    if not recipe.command:
        raise BadInput(f"{draft.origin}: it has no `command`")
    for name, value in recipe.env.items():
        try:
            draft.take_script(f'export {name}="{value}"')
        except shell.Unreadable as error:
            draft.left_out.append(f"env.{name}: {error}")
    values = {**recipe.defaults, **({"tensor_parallel": 1} if recipe.solo_only else {}), **settings}

    def filled(found: re.Match[str]) -> str:
        if found[1] and found[1] not in values:
            hint = f"Add it to `defaults`, or pass --set {found[1]}=VALUE."
            raise BadInput(f"{draft.origin}: `command` uses {found[0]}, which has no value", hint)
        return str(values[found[1]]) if found[1] else found[0][0]

    # Not str.format itself, which would follow `{port.__class__}` into the interpreter.
    _take_command(re.sub(r"\{\{|\}\}|\{(\w+)\}", filled, recipe.command), draft)
    if arguments.value_of(draft.args, _BACKEND):
        draft.args = arguments.without(draft.args, [_BACKEND])  # as its launcher does
    draft.notes.append(
        "its launcher also passes --privileged, NCCL_IGNORE_CPU_AFFINITY=1 and "
        "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, which are not the recipe's"
    )


def _read_sparkrun(recipe: LauncherRecipe, settings: Mapping[str, str], draft: PlayDraft) -> None:
    given = {key: parse_yaml(text, f"--set {key}") for key, text in settings.items()}
    defaults, env = {**recipe.defaults, **given}, dict(recipe.env)
    for override in [each for each in recipe.overrides if _applies(each, defaults, draft)]:
        defaults |= override.defaults | given
        env |= override.env
        draft.image = override.container or draft.image
    if retired := _RETIRED_IMAGE.fullmatch(draft.image or ""):
        draft.image = "".join(retired.groups())
        draft.notes.append(f"sparkrun runs {draft.image} in the place of {retired[0]}")
    values: dict[str, object] = {"model": recipe.model, "resolved_model_path": recipe.model}
    values |= {"model_revision": recipe.model_revision} | defaults
    texts = {key: _as_text(value) for key, value in values.items() if value is not None}
    for name, value in env.items():
        text = re.sub(r"\{config\.(\w+)\}", lambda m: texts.get(m[1], m[0]), str(value))
        if unknown := re.search(r"\{(config|launch)\.\w+\}", text):
            draft.left_out.append(f"env.{name}: only sparkrun knows {unknown[0]}")
        else:
            draft.env[name] = text
    for step in recipe.pre_exec:
        _take_step(step, texts, draft)
    if recipe.command:
        _take_command(_rendered(recipe.command, texts), draft)
    elif recipe.model:
        draft.take_arguments([recipe.model, *_flags(defaults, texts)])
    else:
        raise BadInput(f"{draft.origin}: it has neither `command` nor `model`")
    served_name = texts.get("served_model_name", recipe.model)
    if served_name and not arguments.value_of(draft.args, "--served-model-name"):
        draft.args += ["--served-model-name", served_name]
    if recipe.model_revision and not arguments.value_of(draft.args, "--revision"):
        draft.args += ["--revision", str(recipe.model_revision)]
    _take_executor(recipe.executor_config, draft)
    draft.notes.append(
        "on a Spark, sparkrun also sets CUTE_DSL_ARCH=sm_121a, "
        "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True and, on several hosts, "
        "NCCL_CUMEM_ENABLE=0, which are not the recipe's"
    )


def _take_command(command: str, draft: PlayDraft) -> None:
    script = re.sub(r"\\[ \t]+\n", "\\\n", command.strip()).removesuffix("\\")
    if not draft.take_script(script):
        raise Refused(f"{draft.origin}: its `command` does not run `vllm serve`")


def _take_step(step: object, texts: Mapping[str, str], draft: PlayDraft) -> None:
    try:
        if isinstance(step, str):
            draft.take_script(_rendered(step, texts))
        else:
            draft.left_out.append(f"pre_exec {json.dumps(step)}: list such files under `files`")
    except shell.Unreadable as error:
        draft.left_out.append(f"pre_exec `{step}`: {error}")


def _rendered(template: str, texts: Mapping[str, str]) -> str:
    """A value may name another, and a name without a value stays as it is."""
    text = _unescaped(template, lambda name: texts.get(name, f"{{{name}}}"))
    for _ in range(_MOST_NESTED):
        text = _PLACEHOLDER.sub(lambda found: texts.get(found[1], found[0]), text)
        if len(text) > 1_000_000:
            raise BadInput("the recipe's `defaults` name each other in a circle")
    return text


def _unescaped(text: str, fill: Callable[[str], str]) -> str:
    """Braces count as doubled only in a text that has a `{{`: JSON often ends in `}}`."""
    pattern = r"\{\{|\{([\w.-]+)\}|\}\}" if "{{" in text else _PLACEHOLDER
    return re.sub(pattern, lambda found: fill(found[1]) if found[1] else found[0][0], text)


def _as_text(value: object) -> str:
    if isinstance(value, dict | list):
        return json.dumps(value)
    return _unescaped(str(value), lambda name: f"{{{name}}}")


def _flags(defaults: Mapping[str, Any], texts: Mapping[str, str]) -> list[str]:
    """Without a `command`, each default is a flag, unless it is there to fill in another."""
    fillers = {name for text in texts.values() for name in _PLACEHOLDER.findall(text)}
    words = []
    for key, value in defaults.items():
        flag = key.replace("_", "-") + "-size" * (key in _SIZES.values())
        if value is True or (value is False and key in _NEGATED):
            words.append(f"--{flag}" if value else f"--no-{flag}")
        elif value is not None and value is not False and key not in fillers:
            filled = _PLACEHOLDER.sub(lambda found: texts.get(found[1], found[0]), texts[key])
            words += [f"--{flag}", filled]
    return words


def _applies(override: Override, defaults: Mapping[str, Any], draft: PlayDraft) -> bool:
    sizes = {short: _size(defaults.get(name)) for short, name in _SIZES.items()}
    facts = _A_SPARK | sizes | {"nodes": sizes["tp"] * sizes["pp"] * sizes["dp"]}
    conditions = dict(override.when)
    try:
        pairs = [(defaults.get(k), wanted) for k, wanted in conditions.pop("config", {}).items()]
        pairs += [(facts[key], wanted) for key, wanted in conditions.items()]
        return all(_holds(fact, wanted) for fact, wanted in pairs)
    except (KeyError, TypeError, AttributeError):
        draft.left_out.append(
            f"the override for {json.dumps(override.when)}: only sparkrun can tell"
        )
        return False


def _holds(fact: object, wanted: object) -> bool:
    tests = (
        wanted if isinstance(wanted, dict) else {"in" if isinstance(wanted, list) else "eq": wanted}
    )
    return all(_TESTS[name](fact, value) for name, value in tests.items())


def _size(value: object) -> int:
    return int(str(value)) if str(value).isdecimal() else 1


def _take_executor(config: Mapping[str, Any], draft: PlayDraft) -> None:
    for key, value in config.items():
        values = [str(each) for each in (value if isinstance(value, list) else [value])]
        if key in _DOCKER_OPTIONS:
            draft.docker_options += [f"{_DOCKER_OPTIONS[key]}={each}" for each in values]
        elif key == "volumes":
            draft.mounts += [each if ":" in each else f"{each}:{each}" for each in values]
        elif key == "privileged":
            draft.docker_options += ["--privileged"] * (value is True)
        elif (key, value) not in (("user", "root"), ("network", "host"), ("entrypoint", "")):
            draft.left_out.append(f"executor_config.{key}: sparkctl decides that for itself")


def _count_nodes(recipe: LauncherRecipe, draft: PlayDraft) -> None:
    """A Spark has one GPU."""
    gpus = 1
    for name in _SIZES.values():
        gpus *= _size(arguments.value_of(draft.args, f"--{name.replace('_', '-')}-size"))
    least = max(recipe.min_nodes, 1 + recipe.cluster_only)
    draft.nodes = max(gpus, least)
    if least == 1 and gpus > 1 and "tensor_parallel" in recipe.defaults:
        draft.notes.append("for one Spark, adopt it with --set tensor_parallel=1")


def _find_mod(recipe: Path, name: str, draft: PlayDraft) -> None:
    """Launchers look beside the recipe, and at the top of its repository."""
    relative = name.partition("/")[2] if name.startswith("@") else name
    for folder in recipe.resolve().parents:
        for place in (folder / relative, folder / "mods" / relative.removeprefix("mods/")):
            if (place / "run.sh").is_file() or (place.suffix == ".zip" and place.is_file()):
                draft.mods.append(place)
                return
        if (folder / ".git").exists():
            break
    draft.left_out.append(f"the mod {name}: it is not in a mods/ folder beside the recipe or above")


def _with_includes(path: Path, data: dict[str, Any], depth: int = 0) -> dict[str, Any]:
    name = data.get("include")
    if name is None:
        return data
    included = find_yaml(path.parent / str(name))
    if included is None or depth == _MOST_NESTED:
        hint = "`sparkrun export recipe NAME --save FILE` writes a recipe with its includes."
        fault = "includes itself" if included else "is not beside it"
        raise BadInput(f"{path}: its include {name!r} {fault}", hint)
    place = Place(str(included), 1)
    base = validate(parse_yaml(read_text(included), str(included)), dict[str, Any], place)
    merged = dict(_with_includes(included, base, depth + 1))
    for key, value in data.items():
        below = merged.get(key)
        if isinstance(below, dict) and isinstance(value, dict):
            value = {name: item for name, item in (below | value).items() if item is not None}
        elif key == "overrides" and isinstance(below, list) and isinstance(value, list):
            value = below + value
        merged[key] = value
    return {key: value for key, value in merged.items() if value is not None and key != "include"}
