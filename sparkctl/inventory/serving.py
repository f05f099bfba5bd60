"""The `vllm_*` and `sparkctl_*` variables: how a host serves, and with which others."""

import functools
import re
from collections.abc import Iterable, Sequence
from typing import Any, get_args, get_type_hints
from urllib.parse import urlsplit

from sparkctl.agent.redaction import secrets_in, secrets_of_env
from sparkctl.agent.settings import Launch, ServiceSettings
from sparkctl.documents import Environment, Place, Table, parse_yaml, suggestion, validate
from sparkctl.documents.spelling import one_typo_apart
from sparkctl.inventory.host import Host
from sparkctl.inventory.scope import Scope
from sparkctl.inventory.variables import Rank, StartOrder, Variables

VARIABLES = [name for name in Variables.model_fields if not name.startswith("ansible_")]

_ENVIRONMENT: Any = Environment
_RANK: Any = Rank
_START_ORDER: Any = StartOrder


def launch(scope: Scope) -> Launch:
    return Launch(
        vllm_python=scope.word("vllm_python") or Launch.vllm_python,
        url=_url(scope),
        state_dir=scope.word("sparkctl_state_dir") or Launch.state_dir,
        cache_root=scope.text("vllm_cache_root") or Launch.cache_root,
        ca_file=scope.text("vllm_ca_file") or None,
        service=_service(scope),
        boot=scope.typed(bool, True, "vllm_boot"),
        api_key=_api_key(scope),
        listens=rank(scope) == 0,
        clustered=bool(scope.word("vllm_cluster")),
    )


def _api_key(scope: Scope) -> str | None:
    key = scope.word("vllm_api_key") or ""
    if not (key.isascii() and key.isprintable()):
        raise scope.error("vllm_api_key", "holds a character that an HTTP header can't carry")
    return key or None


def service_secrets(launch: Launch) -> list[str]:
    env = getattr(launch.service, "env", {})
    lines = [getattr(launch.service, key, None) or "" for key in ("command", "start", "stop")]
    return secrets_of_env(env) + secrets_in("\n".join(map(str, lines)))


def own_env(scope: Scope) -> dict[str, str]:
    env: dict[str, str] = scope.typed(_ENVIRONMENT, {}, "vllm_env")
    return env


def rank(scope: Scope) -> int:
    number: int = scope.typed(_RANK, 0, "vllm_rank")
    if number and not scope.word("vllm_cluster"):
        hint = "Give all the ranks of one server the same vllm_cluster."
        raise scope.error("vllm_rank", "is set, but vllm_cluster is not", hint)
    return number


def start_order(scope: Scope) -> StartOrder:
    order: StartOrder = scope.typed(_START_ORDER, "workers_first", "vllm_start_order")
    return order


def check_cluster(name: str, members: Sequence[Scope]) -> None:
    first = members[0]
    if sorted(map(rank, members)) != list(range(len(members))):
        found = ", ".join(f"{each.host.name} is {rank(each)}" for each in members)
        raise first.place("vllm_cluster").error(
            f"the ranks of the cluster {name!r} should count from 0, each once: {found}",
            "Set vllm_rank on each of its hosts.",
        )
    if len(set(map(start_order, members))) > 1:
        raise first.place("vllm_cluster").error(
            f"the hosts of the cluster {name!r} differ in vllm_start_order",
            "Set it on their group.",
        )


def check_spelling(hosts: Iterable[Host]) -> None:
    """Refuse a near miss of one of our variables, unless that is set too or a template uses it."""
    for host in hosts:
        for name in host.vars:
            meant = _intended_name(name)
            if meant is None or meant in host.vars:
                continue
            if not re.search(rf"\{{[{{%][^}}]*\b{re.escape(name)}\b", str(host.vars)):
                hint = f"Did you mean {meant!r}? If it is a variable of your own, rename it."
                raise host.vars.places[name].error(f"unknown variable {name!r}", hint)


@functools.cache
def _intended_name(name: object) -> str | None:
    if name in VARIABLES:
        return None
    folded = re.sub("[-_]", "", str(name).lower())
    rest = re.sub("^(vllm|sparkctl)", "", folded)
    for real in VARIABLES:
        prefix, _, suffix = real.partition("_")
        suffix = suffix.replace("_", "")
        # One slip in the prefix makes other people's names, such as llm_url and vlm_api_key.
        if rest != folded and one_typo_apart(rest, suffix):
            return real
        if folded.endswith(suffix) and sorted(folded) == sorted(prefix + suffix):
            return real
    return None


def _url(scope: Scope) -> str:
    url = scope.word("vllm_url") or Launch.url
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or re.search(r"[\s@?#]", url):
        raise scope.error("vllm_url", "is not a server's URL", f"Write it like {Launch.url}.")
    return url.rstrip("/").removesuffix("/v1")  # OpenAI clients are given the URL with /v1


@functools.cache
def _kinds() -> dict[str, Any]:
    classes = get_args(ServiceSettings)
    return {get_args(get_type_hints(each)["kind"])[0]: each for each in classes}


def _service(scope: Scope) -> ServiceSettings | None:
    name = scope.find("vllm_service")
    value = scope.value(name) if name else None
    if name is None or value is None:
        return None
    if isinstance(value, str) and value.startswith("{"):  # JSON in an INI file, or in -e
        value = parse_yaml(value, f"{scope.place(name)}: {name}")
    kinds = f"The kinds are {', '.join(_kinds())}."
    if not isinstance(value, dict) or "kind" not in value:
        raise scope.error(name, "should be a mapping with a 'kind'", kinds)
    settings = _placed(value, scope.place(name))
    kind = str(settings["kind"])
    if kind not in _kinds():
        hint = suggestion(kind, _kinds()) or kinds
        raise settings.places["kind"].error(f"{name}: unknown kind {kind!r}", hint)
    if isinstance(settings.get("env"), dict):
        settings["env"] = _placed(settings["env"], settings.places["env"]).as_written()
    service: ServiceSettings = validate(settings, _kinds()[kind], scope.place(name), name)
    return service


def _placed(mapping: dict[Any, Any], place: Place) -> Table:
    """A copy. The entries of a mapping that a template built take the template's place."""
    table = Table()
    for key, item in mapping.items():
        table.put(key, item, getattr(mapping, "places", {}).get(key, place))
    return table
