"""Releases that lie between two others: one with some of its keys taken from the other."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar
from urllib.parse import urlsplit

from sparkctl.agent.settings import Launch, ManagedSettings, Runtime
from sparkctl.patching import PatchSet
from sparkctl.release.keys import Difference, differences, launch_env, package_name
from sparkctl.release.spec import Spec

T = TypeVar("T")
_KINDS = ("service", "image", "packages", "model", "files", "patchsets", "env", "args")
"""What a change may depend on comes before it: a flag may need a patch set, and that a runtime."""


def changes(old: Spec, new: Spec) -> dict[str, Difference]:
    """What the two ask for differently. What they were pinned to plays no part."""
    found: dict[str, Difference] = {}
    for host in reversed([*old.launches]):  # so that rank 0's values are shown
        found |= differences(
            (_as_asked(old.launches[host]), old.patches),
            (_as_asked(new.launches[host]), new.patches),
        )
    if old.patches.env_in_launch != new.patches.env_in_launch:  # see `mixed`
        found = {key: it for key, it in found.items() if key.startswith(("service", "patchsets."))}
    listed = {f"patchsets.{each.name}": n for n, each in enumerate(new.patches.patchsets)}
    keys = sorted(found, key=lambda key: (_KINDS.index(key.partition(".")[0]), listed.get(key, -1)))
    return {key: found[key] for key in keys}


def mixed(base: Spec, donor: Spec, keys: Collection[str]) -> Spec:
    """`base`, with those keys as `donor` has them or lacks them.

    Where sparkctl runs only one of the two, no flag means the same to both, and `service` stands
    for the whole launch.
    """
    names = _names("patchsets", keys)
    waived = [name for name in base.patches.waived if name not in names]
    waived += [name for name in donor.patches.waived if name in names]
    if "service" in keys and base.patches.env_in_launch != donor.patches.env_in_launch:
        patches, launches = donor.patches, donor.launches
    else:
        env = _taken(base.patches.env, donor.patches.env, _names("env", keys))
        patches = base.patches.changed(env=env)
        launches = {
            host: _launch(launch, donor.launches[host], keys)
            for host, launch in base.launches.items()
        }
    patchsets = _patchsets(base.patches.patchsets, donor.patches.patchsets, names)
    return Spec(
        patches.changed(patchsets=patchsets, waived=tuple(waived)),
        launches,
        {**base.files, **donor.files},
        {**base.wheels, **donor.wheels},
    )


def _launch(base: Launch, donor: Launch, keys: Collection[str]) -> Launch:
    def source(*deciding: str) -> Launch:
        return donor if any(key in keys for key in deciding) else base

    starter = source("service")
    service = starter.service
    if isinstance(service, ManagedSettings):
        env = _taken(launch_env(base), launch_env(donor), _names("env", keys))
        service = replace(service, env=env)
    secret_keys = [key for key in base.secret_keys if key not in keys]
    secret_keys += [key for key in donor.secret_keys if key in keys]
    launch = replace(
        starter,
        service=service,
        compile_cache="",
        url=_url(base, donor, keys),
        api_key=source("service", "args.api-key", "env.VLLM_API_KEY").api_key,
        model=source("model").model,
        revision=source("model", "args.revision").revision,
        args=_taken(base.args, donor.args, _names("args", keys)),
        files=_taken(base.files, donor.files, _names("files", keys)),
        secret_keys=tuple(sorted(secret_keys)),
    )
    python = _as_asked(starter).vllm_python
    runtime = _runtime(base.runtime or Runtime(), donor.runtime or Runtime(), keys, python)
    if runtime and base.runtime and runtime == base.runtime.as_asked():
        return replace(launch, runtime=base.runtime, vllm_python=base.vllm_python)
    return replace(launch, runtime=runtime, vllm_python=python)


def _url(base: Launch, donor: Launch, keys: Collection[str]) -> str:
    """Each part follows its flag, or the service where there is no such flag."""

    def is_taken(flag: str) -> bool:
        return f"args.{flag}" in keys or ("service" in keys and flag not in base.args)

    secure, named, numbered = (
        urlsplit((donor if is_taken(flag) else base).url)
        for flag in ("ssl-certfile", "host", "port")
    )
    host = named.netloc.removesuffix(f":{named.port}")
    port = f":{numbered.port}" if numbered.port else ""
    return named._replace(scheme=secure.scheme, netloc=host + port).geturl()


def _runtime(base: Runtime, donor: Runtime, keys: Collection[str], python: str) -> Runtime | None:
    names = _names("packages", keys)
    offered = [line for line in donor.packages if package_name(line) in names]
    lines: list[str] = []
    for line in base.packages:
        name = package_name(line)
        lines += [it for it in offered if package_name(it) == name] if name in names else [line]
    packages = tuple(dict.fromkeys([*lines, *offered]))
    image = (donor if "image" in keys else base).image
    return Runtime(image=image, packages=packages, python=python) if image or packages else None


def _patchsets(
    base: Sequence[PatchSet], donor: Sequence[PatchSet], names: Collection[str]
) -> tuple[PatchSet, ...]:
    """A new one goes in ahead of those that follow it in `donor`, since order can matter."""
    chosen = _taken({it.name: it for it in base}, {it.name: it for it in donor}, names)
    order = [each.name for each in base if each.name in chosen]
    position = len(order)
    for name in reversed([each.name for each in donor if each.name in chosen]):
        if name in order:
            position = order.index(name)
        else:
            order.insert(position, name)
    return tuple(chosen[name] for name in order)


def _as_asked(launch: Launch) -> Launch:
    unpinned: dict[str, Any] = {"revision": None}
    if isinstance(launch.service, ManagedSettings):  # a stored one has its own folder there
        env = {name: it for name, it in launch.service.env.items() if name != "VLLM_CACHE_ROOT"}
        unpinned["service"] = replace(launch.service, env=env)
    if launch.runtime:
        unpinned |= {"runtime": launch.runtime.as_asked(), "vllm_python": launch.runtime.python}
    return replace(launch, **unpinned)


def _names(kind: str, keys: Collection[str]) -> set[str]:
    return {key.removeprefix(f"{kind}.") for key in keys if key.startswith(f"{kind}.")}


def _taken(base: Mapping[str, T], donor: Mapping[str, T], names: Collection[str]) -> dict[str, T]:
    kept = {name: it for name, it in base.items() if name not in names or name in donor}
    return kept | {name: it for name, it in donor.items() if name in names}
