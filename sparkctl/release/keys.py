"""A release part by part, each under a key such as `args.max-num-seqs`; its id; and its secrets."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, fields, replace
from pathlib import PurePosixPath
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from sparkctl.agent.hashing import digest
from sparkctl.agent.redaction import (
    REDACTED,
    is_secret,
    is_wholly_secret,
    redact,
    secret_spans,
    secrets_in,
    secrets_of,
)
from sparkctl.agent.settings import Launch, ManagedSettings, Runtime
from sparkctl.project.arguments import values_of
from sparkctl.release.patches import Patches
from sparkctl.release.spec import RANK_FLAGS

_CACHE_ROOT = "VLLM_CACHE_ROOT"
_BY_HOST = ("port", "host", *RANK_FLAGS)
_LINES_OF_SHELL = ("command", "start", "stop", "status", "log_command")


@dataclass(frozen=True)
class Difference:
    """Fit to show. None where one side lacks the key."""

    before: str | None
    after: str | None


def differences(old: tuple[Launch, Patches], new: tuple[Launch, Patches]) -> dict[str, Difference]:
    before, after = parts_of(*old), parts_of(*new)
    old_runtime, new_runtime = old[0].runtime, new[0].runtime
    if old_runtime and new_runtime and new_runtime.id:
        moved = [key for key in _changed(before, after) if key.startswith(("packages.", "image"))]
        if not moved:  # what is left is a dependency that has moved on
            before |= {f"packages.{name}": it for name, it in old_runtime.versions.items()}
            after |= {f"packages.{name}": it for name, it in new_runtime.versions.items()}
    hidden = {*secret_keys(old[0]), *secret_keys(new[0])}
    known = [
        *secrets_of_launch(old[0]),
        *secrets_of_launch(new[0]),
        *old[1].secrets,
        *new[1].secrets,
    ]

    def shown(key: str, value: Any, other: Any) -> str | None:
        if isinstance(value, dict):
            names = _changed(value, other) if other else value
            value = "; ".join(f"{name}: {value[name]}" for name in names if name in value)
        if not value and isinstance(other, dict):
            return None
        return value and (REDACTED if key in hidden else redact(value, known))

    return {
        key: Difference(
            shown(key, before.get(key), after.get(key)), shown(key, after.get(key), before.get(key))
        )
        for key in _changed(before, after)
    }


def shown_parts(launch: Launch, patches: Patches) -> dict[str, str]:
    """Without secrets, and without what differs by host."""
    by_host = {"service", *(f"args.{name}" for name in _BY_HOST)}
    found = differences((Launch(), Patches()), (launch, patches))
    return {key: each.after or "" for key, each in found.items() if key not in by_host}


def parts_of(launch: Launch, patches: Patches) -> dict[str, Any]:
    """With secrets. Each value is text, but that of `service` is its settings by name."""
    parts: dict[str, Any] = dict(_runtime_parts(launch.runtime)) if launch.runtime else {}
    if launch.model:
        parts["model"] = launch.model + (f" at {launch.revision[:12]}" if launch.revision else "")
    for name, words in launch.args.items():
        switch = "false" if words[0] == f"--no-{name}" else "true"
        parts[f"args.{name}"] = " ".join(values_of(words)) if values_of(words) else switch
    env = launch_env(launch) if patches.env_in_launch else patches.env
    parts |= {f"env.{name}": value for name, value in env.items()}
    parts |= {f"files.{path}": content[:12] for path, content in launch.files.items()}
    for patchset in patches.patchsets:
        content = digest(patchset.model_dump_json().encode())[:8]
        parts[f"patchsets.{patchset.name}"] = f"{patchset.version} ({content})"
    if launch.service:
        parts["service"] = dict(_service_parts(launch))
    return parts


def launch_env(launch: Launch) -> dict[str, str]:
    """Without what sparkctl adds for the compile cache."""
    env = dict(getattr(launch.service, "env", {}))
    if isinstance(launch.service, ManagedSettings) and launch.compile_cache:
        env.pop(_CACHE_ROOT, None)
    return env


def package_name(line: str) -> str:
    if line.endswith(".whl") and " @ " not in line:
        return canonicalize_name(PurePosixPath(line).name.partition("-")[0])
    try:
        return canonicalize_name(Requirement(line).name)
    except InvalidRequirement:  # an option, such as --extra-index-url, or a URL
        return redact(line.lstrip("-").replace("=", " ").split()[0])


def release_id(files_id: str, launch: Launch, patches: Patches) -> str:
    """The same on all hosts that serve one play on one runtime. It holds no secret."""
    if not (launch.model or launch.args or launch.files):
        return files_id
    left_out = {*secret_keys(launch), *(f"args.{name}" for name in _BY_HOST)}
    args = {name: words for name, words in launch.args.items() if f"args.{name}" not in left_out}
    runtime = launch.runtime and launch.runtime.id
    env = patches.env if patches.env_in_launch else {}
    return _hash(files_id, runtime, launch.model, launch.revision, args, launch.files, env)


def with_compile_cache(launch: Launch, patches: Patches, files_id: str, build: str) -> Launch:
    """It follows the runtime, the patched files and `env`, so a changed flag compiles warm."""
    if not isinstance(service := launch.service, ManagedSettings):
        return replace(launch, compile_cache=files_id)  # the module that brings `env` names it so
    env = launch_env(launch)
    if patches.own_compile_cache is False:
        return replace(launch, service=replace(service, env=env), compile_cache="")
    # With its address, so that pruning it takes nothing from another server on the machine.
    name = _hash(files_id, launch.runtime.id if launch.runtime else build, patches.env, launch.url)
    env[_CACHE_ROOT] = f"{launch.cache_root.rstrip('/')}/sparkctl/{name}"
    return replace(launch, service=replace(service, env=env), compile_cache=name)


# Secrets


def secret_keys(launch: Launch) -> dict[str, str]:
    """The variables and flags that are secrets as a whole, with their values."""
    values = {f"env.{name}": value for name, value in launch_env(launch).items()}
    values |= {f"args.{name}": " ".join(values_of(words)) for name, words in launch.args.items()}
    return {
        key: value
        for key, value in values.items()
        if key in launch.secret_keys or is_secret(key.partition(".")[2], value)
    }


def secrets_of_launch(launch: Launch) -> list[str]:
    found = [launch.api_key or ""]
    for key, value in secret_keys(launch).items():
        whole = key in launch.secret_keys
        found += [value] if whole else secrets_of(key.partition(".")[2], value)
    for line in _lines_of_shell(launch).values():
        found += secrets_in(line)
    return [*filter(None, found)]


def carries_its_key(launch: Launch) -> bool:
    """Whether a start gives the server the API key that is stored with it."""
    return launch.api_key in secrets_of_launch(replace(launch, api_key=None))


def emptied_secrets(stored: Launch, today: Launch) -> list[str]:
    """The names of those that had a value, and are still there with none."""
    had = secret_keys(stored)
    found = [key for key, value in secret_keys(today).items() if had.get(key) and not value.strip()]
    for name, line in _lines_of_shell(stored).items():
        for start, _ in secret_spans(line):
            label = line[:start].rstrip("= '\"").rpartition(" ")[2]
            is_bare = rf"{re.escape(label)}(=(\s|$)|[= ]*(''|\"\"|$)| +-)"
            if label and re.search(is_bare, _lines_of_shell(today).get(name, "")):
                found.append(f"the {label.lstrip('-')} of the service's `{name}`")
    return found


def with_secrets_of(launch: Launch, today: Launch) -> Launch:
    """A former launch with today's secrets, so that going back revives no revoked key."""
    if launch.service is None:
        return launch
    # The API key is found by its value too, since today it may be given in another way.
    rotated = {launch.api_key: today.api_key} if launch.api_key and today.api_key else {}

    def renewed(text: str, todays: str) -> str:
        old, new = secrets_in(text), secrets_in(todays)
        if len(new) != len(old):
            new = [rotated.get(it, it) for it in old]
        for (start, end), was, now in [*zip(secret_spans(text), old, new, strict=True)][::-1]:
            text = text[:start] + text[start:end].replace(was, now) + text[end:]
        return text

    # A setting that only has a password in it goes back, and just the password stays.
    whole = {
        key
        for key, value in secret_keys(today).items()
        if value and (key in today.secret_keys or is_wholly_secret(key.partition(".")[2], value))
    }
    same_kind = today.service is not None and today.service.kind == launch.service.kind
    lines, env = _lines_of_shell(today) if same_kind else {}, launch_env(today)
    changes: dict[str, Any] = {
        name: renewed(line, lines.get(name, "")) for name, line in _lines_of_shell(launch).items()
    }
    if hasattr(launch.service, "env"):
        own = {name: renewed(it, env.get(name, "")) for name, it in launch.service.env.items()}
        if own.get("VLLM_API_KEY") in rotated:
            own["VLLM_API_KEY"] = rotated[own["VLLM_API_KEY"]]
        changes["env"] = own | {name: it for name, it in env.items() if f"env.{name}" in whole}
    args = {
        name: tuple(renewed(word, " ".join(today.args.get(name, ()))) for word in words)
        for name, words in launch.args.items()
    }
    if "api-key" in args:
        args["api-key"] = tuple(rotated.get(word, word) for word in args["api-key"])
    if launch.model or launch.args:
        args |= {name: words for name, words in today.args.items() if f"args.{name}" in whole}
    return replace(
        launch,
        service=replace(launch.service, **changes),
        args=args,
        api_key=today.api_key or launch.api_key,
        secret_keys=tuple(sorted({*launch.secret_keys, *today.secret_keys})),
    )


def differ_only_in_secrets(one: Launch, other: Launch) -> bool:
    """Or in where its runtime lies, which changes when that is built again."""
    if one.runtime and other.runtime and one.runtime.id == other.runtime.id:
        one = replace(one, runtime=other.runtime, vllm_python=other.vllm_python)
    return with_secrets_of(one, other) == other


def _lines_of_shell(launch: Launch) -> dict[str, str]:
    return {name: line for name in _LINES_OF_SHELL if (line := getattr(launch.service, name, None))}


def _runtime_parts(runtime: Runtime) -> Iterator[tuple[str, str]]:
    if runtime.image:
        pinned = runtime.digest.rpartition("sha256:")[2][:12]
        yield "image", runtime.image + (f" at {pinned}" if pinned else "")
    for line in runtime.packages:
        name = package_name(line)
        content, _, wheel = line.partition("/")
        text = f"{wheel} ({content[:8]})" if len(content) == 64 and wheel.endswith(".whl") else line
        version = runtime.versions.get(name, "")
        yield f"packages.{name}", text if version in text else f"{text} at {version}"


def _service_parts(launch: Launch) -> Iterator[tuple[str, str]]:
    assert launch.service
    is_managed = isinstance(launch.service, ManagedSettings)
    settings = asdict(launch.service)
    for name in (each.name for each in fields(launch.service) if each.compare):
        if name == "env" and not is_managed:
            yield from ((f"env.{variable}", it) for variable, it in settings[name].items())
        elif name != "env" and (value := settings[name]):
            yield name, shlex.join(value) if isinstance(value, tuple) else str(value)
    yield "vllm_python", launch.runtime.python if launch.runtime else launch.vllm_python
    if not is_managed:
        yield "vllm_url", launch.url


def _changed(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[str]:
    return [key for key in {**before, **after} if before.get(key) != after.get(key)]


def _hash(*values: object) -> str:
    return digest(json.dumps(values, sort_keys=True, default=dict).encode())[:12]
