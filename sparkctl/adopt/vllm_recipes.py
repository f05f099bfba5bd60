"""Recipes of vllm-project/recipes, as their site renders them for a DGX Spark."""

import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

import pydantic

from sparkctl.adopt import arguments, shell
from sparkctl.adopt.draft import PlayDraft
from sparkctl.documents import Place, suggestion, validate
from sparkctl.errors import BadInput, Refused

T = TypeVar("T")

_SPARK = "dgx_spark_gb10"
_SPARK_MEMORY_GB = 128
_FAMILY = ("blackwell", "nvidia")


def _text(value: object) -> object:
    return str(value).lower() if isinstance(value, bool | int | float) else value


Text = Annotated[str, pydantic.BeforeValidator(_text)]


class Section(pydantic.BaseModel, extra="ignore"):
    @pydantic.model_validator(mode="before")
    @classmethod
    def _without_empty_keys(cls, data: object) -> object:
        if isinstance(data, dict):
            return {key: value for key, value in data.items() if value is not None}
        return {} if data is None else data


class Layer(Section):
    """Arguments and variables that a variant, a strategy or some hardware adds."""

    extra_args: list[Text] = []
    vllm_args: list[Text] = []
    extra_env: dict[str, Text] = {}
    env: dict[str, Text] = {}
    docker_image: Any = None
    hardware_overrides: dict[str, "Layer"] = {}


class Variant(Layer):
    model_id: str | None = None
    vram_minimum_gb: float = 0
    supported_hardware: list[str] = []
    default_modes: dict[str, str] = {}

    @property
    def sparks(self) -> int:
        """A power of two, since vLLM needs a number that divides the model's attention heads."""
        enough = max(1, math.ceil(self.vram_minimum_gb / _SPARK_MEMORY_GB))
        return 1 << (enough - 1).bit_length()


class Feature(Section):
    """A feature, or one of its modes."""

    args: list[Text] | None = None
    hardware_overrides: dict[str, "Feature"] = {}
    strategies: list[str] = []
    companion: dict[str, Any] = {}
    modes: dict[str, "Feature"] = {}
    default_mode: str | None = None
    variants: list[str] = []
    hardware: dict[str, str] = {}


class Model(Section):
    model_id: str
    base_args: list[Text] = []
    base_env: dict[str, Text] = {}
    docker_image: Any = None
    nightly_required: bool = False


class Dependency(Section):
    command: str
    optional: bool = False
    brand: str | list[str] = "NVIDIA"
    install_modes: list[str] = ["docker"]


class ModelRecipe(Layer):
    model: Model
    omni: Any = None
    variants: dict[str, Variant] = {}
    features: dict[str, Feature] = {}
    opt_in_features: list[str] = []
    hardware_opt_in_features: dict[str, list[str]] = {}
    dependencies: list[Dependency] = []
    compatible_strategies: list[str] = ["multi_node_tp"]
    strategy_hardware: dict[str, dict[str, str]] = {}
    strategy_overrides: dict[str, Layer] = {}

    def offers(self, strategy: str) -> bool:
        verdict = _first(self.strategy_hardware.get(strategy, {}), (_SPARK, *_FAMILY, "default"))
        return verdict != "unsupported" if verdict else strategy in self.compatible_strategies


def is_vllm_recipe(data: Mapping[str, Any]) -> bool:
    return isinstance(data.get("model"), dict)


def read_vllm_recipe(path: Path, data: dict[str, Any], settings: Mapping[str, str]) -> PlayDraft:
    """`settings` choose the `variant`, and turn each feature on or off or name its mode."""
    recipe = validate(data, ModelRecipe, Place(str(path), 1))
    if recipe.omni:
        raise Refused(f"{path} is for vLLM-Omni, whose servers sparkctl can't check")
    _choose(path, "setting", settings, ["variant", *recipe.features])
    variants = recipe.variants or {"default": Variant()}
    name = settings.get("variant") or _fitting(variants)
    _choose(path, "variant", [name], variants)
    variant = variants[name]
    draft = PlayDraft(origin=path.name, image=_image(recipe, variant))
    if variant.sparks > 1:
        if recipe.offers("multi_node_tp"):
            draft.nodes = variant.sparks
            remedy = f"so it is spread over {draft.nodes}"
        else:
            remedy = "and the recipe does not offer tensor parallelism across hosts"
        draft.notes.append(
            f"{name} needs {variant.vram_minimum_gb:g} GB, which is more than a Spark has, {remedy}"
        )
    strategy = "multi_node_tp" if draft.nodes > 1 else "single_node_tp"
    words, env = list(recipe.model.base_args), dict(recipe.model.base_env)
    for layer in _layers(recipe, variant, strategy, draft.nodes):
        words += [*layer.extra_args, *layer.vllm_args]
        env |= layer.env | layer.extra_env
    words += _features(recipe, name, variant, strategy, settings, draft)
    draft.take_arguments([variant.model_id or recipe.model.model_id, *_last_of_each(words)])
    for key, value in env.items():
        if value.startswith("$"):
            draft.left_out.append(f"env.{key}: {value} is each host's own, for its `vllm_env`")
        else:
            draft.env[key] = value
    for dependency in recipe.dependencies:
        _take_dependency(dependency, draft)
    if others := [other for other in variants if other != name]:
        draft.notes.append(f"this is the variant {name}; --set variant= takes {', '.join(others)}")
    return draft


def _choose(path: Path, kind: str, chosen: Iterable[str], known: Iterable[str]) -> None:
    names = list(known)
    for name in chosen:
        if name not in names:
            hint = suggestion(name, names) or f"It has: {', '.join(names)}."
            raise BadInput(f"{path} has no {kind} {name!r}", hint)


def _fitting(variants: Mapping[str, Variant]) -> str:
    """The first of those that need the fewest Sparks."""

    def cost(name: str) -> tuple[bool, int]:
        variant = variants[name]
        is_for_others = _SPARK not in (variant.supported_hardware or [_SPARK])
        return is_for_others, variant.sparks

    return min(variants, key=cost)


def _layers(recipe: ModelRecipe, variant: Variant, strategy: str, nodes: int) -> list[Layer]:
    """In the order in which they override each other."""
    by_strategy = recipe.strategy_overrides.get(strategy, Layer())
    by_family = [_first(by_strategy.hardware_overrides, _FAMILY)]
    if by_family == [None]:
        by_family = [_first(each.hardware_overrides, _FAMILY) for each in (recipe, variant)]
    layers = [
        variant,
        variant.hardware_overrides.get(_SPARK),
        Layer(extra_args=["--tensor-parallel-size", str(nodes)]),
        by_strategy,
        *by_family,
        by_strategy.hardware_overrides.get(_SPARK),
    ]
    return [layer for layer in layers if layer]


def _features(
    recipe: ModelRecipe,
    variant_name: str,
    variant: Variant,
    strategy: str,
    settings: Mapping[str, str],
    draft: PlayDraft,
) -> list[str]:
    opt_in = [*recipe.opt_in_features, *recipe.hardware_opt_in_features.get(_SPARK, [])]
    words, off = [], []
    for name, feature in recipe.features.items():
        by_default = "on" if name in variant.default_modes or name not in opt_in else "off"
        choice = settings.get(name, by_default)
        choice = {"true": "on", "false": "off"}.get(choice, choice)
        modes = _usable_modes(feature, variant_name)
        _choose(Path(draft.origin), f"choice for {name}", [choice], ["on", "off", *modes])
        if choice == "off" or strategy not in (feature.strategies or [strategy]):
            off.append(name)
            continue
        preferred = [choice, variant.default_modes.get(name), feature.default_mode, *modes]
        if mode := _first(modes, preferred):
            special = _first(mode.hardware_overrides, (_SPARK, *_FAMILY, "default"))
        else:
            mode, special = feature, _first(feature.hardware_overrides, _FAMILY)
        words += (special.args if special and special.args is not None else mode.args) or []
        if command := feature.companion.get("command"):
            draft.left_out.append(f"{name}'s second process, `{str(command).strip()}`")
    if off:
        draft.notes.append(f"features that are off, until --set NAME=on: {', '.join(off)}")
    return words


def _usable_modes(feature: Feature, variant: str) -> dict[str, Feature]:
    return {
        name: mode
        for name, mode in feature.modes.items()
        if variant in (mode.variants or [variant])
        and "unsupported" not in (mode.hardware.get(_SPARK), mode.hardware.get("blackwell"))
    }


def _image(recipe: ModelRecipe, variant: Variant) -> str:
    for_spark = variant.hardware_overrides.get(_SPARK, Layer())
    for image in (for_spark.docker_image, variant.docker_image, recipe.model.docker_image):
        while isinstance(image, dict):
            image = _first(image, ("nvidia", "cu130", "cu129"))
        if image:
            return str(image)
    return "vllm/vllm-openai:" + ("nightly" if recipe.model.nightly_required else "latest")


def _take_dependency(dependency: Dependency, draft: PlayDraft) -> None:
    if "NVIDIA" not in dependency.brand or "docker" not in dependency.install_modes:
        return
    if dependency.optional:
        draft.notes.append(f"optional, and not in the play: `{dependency.command.strip()}`")
        return
    try:
        draft.take_script(dependency.command)
    except shell.Unreadable as error:
        draft.left_out.append(f"`{dependency.command.strip()}`: {error}")


def _last_of_each(words: Iterable[str]) -> list[str]:
    groups = arguments.grouped(arguments.spelled_out(filter(None, words)))
    last = {group[0]: group for group in groups}
    return [word for group in groups if last[group[0]] is group for word in group]


def _first(mapping: Mapping[str, T], keys: Iterable[str | None]) -> T | None:
    return next((mapping[key] for key in keys if key is not None and key in mapping), None)
