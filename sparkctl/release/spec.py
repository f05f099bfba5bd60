"""What a play asks of one unit, before any host has said what that comes to."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from ipaddress import ip_address
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from sparkctl.agent.hashing import digest, file_digest
from sparkctl.agent.redaction import is_secret
from sparkctl.agent.settings import Launch, ManagedSettings, Runtime
from sparkctl.errors import BadInput
from sparkctl.inventory import Target
from sparkctl.patching import check_env
from sparkctl.project.arguments import values_of
from sparkctl.project.playbook import Play
from sparkctl.release.patches import Patches

MAX_FILES_BYTES = 32 << 20
RANK_FLAGS = ("nnodes", "node-rank", "master-addr", "headless")
_ONLY_WITH_AN_IMAGE = ("mounts", "docker_options")
_LOOKUP = re.compile(r"\{\{\s*lookup\(.*?\}\}")


@dataclass(frozen=True)
class Spec:
    patches: Patches
    launches: Mapping[str, Launch]
    """By host. A runtime in them has not been built, nor the model pinned."""
    files: Mapping[str, bytes] = field(default_factory=dict)
    """The contents of the play's `files`, by hash."""
    wheels: Mapping[str, Path] = field(default_factory=dict)
    """The project's wheels, by their names in a runtime's `packages`."""


class SpecReader:
    """Reads what one play names, once for all its units."""

    def __init__(self, play: Play, project: Path) -> None:
        self._play, self._project = play, project
        self._patches = Patches.of(play, project)
        self._files = dict(self._read_files())
        self._wheels: dict[str, Path] = {}
        self._packages = tuple(map(self._package, play.packages))
        self._secret_keys: set[str] = set()
        self._env = {name: self._text(f"env.{name}", text) for name, text in play.env.items()}
        self._args = {
            name: tuple(self._text(f"args.{name}", word) for word in words)
            for name, words in play.args.items()
        }

    def spec_for(self, ranks: Sequence[Target]) -> Spec:
        own = [rank for rank in ranks if rank.launch.service is None]
        if own and len(own) < len(ranks):
            raise BadInput(f"{own[0].name} has no vllm_service, and other ranks of its cluster do")
        launch = self._managed if own else self._users
        launches = {rank.name: launch(rank, ranks) for rank in ranks}
        patches = self._patches_of_managed if own else self._patches
        contents = {digest(content): content for content in self._files.values()}
        return Spec(patches, launches, contents, self._wheels)

    def _users(self, rank: Target, ranks: Sequence[Target]) -> Launch:
        """The host has a vllm_service, which is the user's own way to start it."""
        play, service = self._play, f"{rank.name} has a vllm_service"
        for key in ("image", "packages", *_ONLY_WITH_AN_IMAGE):
            if getattr(play, key):
                hint = "Remove that from the inventory, and sparkctl runs the server itself."
                raise self._error(f"has `{key}`, but {service}, which can't take it", hint)
        if rank.env:
            raise BadInput(f"{service}, which can't take vllm_env", "Use the service's own `env`.")
        if looked_up := sorted(key for key in self._secret_keys if key.startswith("env.")):
            hint = "Put it in the `env` of vllm_service."
            raise self._error(f"looks up {looked_up[0]}, but {service}, so all could read it", hint)
        try:
            check_env(play.env)
        except ValueError as error:
            raise self._error(f"has `env`, but {service}: {error}") from None
        url = self._address(rank)[0] if self._args.keys() & {"port", "host"} else rank.launch.url
        keys = [*values_of(self._args.get("api-key", ())), rank.launch.api_key]
        return self._common(replace(rank.launch, url=url, api_key=keys[0]), self._args)

    def _managed(self, rank: Target, ranks: Sequence[Target]) -> Launch:
        play = self._play
        if not play.model:
            raise BadInput(
                f"the inventory gives {rank.name} no vllm_service, and its play has no `model`",
                "With a `model`, sparkctl runs the server. `sparkctl adopt` takes over one.",
            )
        for key in _ONLY_WITH_AN_IMAGE:
            if getattr(play, key) and not play.image:
                raise self._error(f"has `{key}`, which needs an `image`")
        url, address = self._address(rank)
        env = self._env | rank.env
        with suppress(ValueError):  # vLLM takes only an address there, and finds its own otherwise
            if len(ranks) > 1:
                env = {"VLLM_HOST_IP": str(ip_address(_node_address(rank)))} | env
        service = ManagedSettings(
            kind="managed",
            env=env,
            mounts=play.mounts,
            docker_options=tuple(self._docker_words()),
        )
        runtime = Runtime(image=play.image, packages=self._packages, python=rank.launch.vllm_python)
        address = {name: words for name, words in address.items() if name not in self._args}
        args = address | self._args | self._rank_flags(rank, ranks)
        keys = [*values_of(args.get("api-key", ())), env.get("VLLM_API_KEY"), rank.launch.api_key]
        launch = replace(
            rank.launch,
            url=url,
            cache_root=env.get("VLLM_CACHE_ROOT", rank.launch.cache_root),
            service=service,
            runtime=runtime if play.image or self._packages else None,
            api_key=next(filter(None, keys), None),
        )
        return self._common(launch, args)

    def _common(self, launch: Launch, args: dict[str, tuple[str, ...]]) -> Launch:
        return replace(
            launch,
            model=self._play.model,
            args=args,
            files={path: digest(content) for path, content in self._files.items()},
            secret_keys=tuple(sorted(self._secret_keys)),
        )

    @cached_property
    def _patches_of_managed(self) -> Patches:
        env = {
            name: value
            for name, value in self._env.items()
            if f"env.{name}" not in self._secret_keys and not is_secret(name, value)
        }
        return self._patches.changed(env=env, env_in_launch=True)

    def _address(self, rank: Target) -> tuple[str, dict[str, tuple[str, ...]]]:
        """The URL at which the host finds the server, and the flags that make it listen there."""
        url = urlsplit(rank.launch.url)
        host, port = url.hostname or "127.0.0.1", str(url.port or 8000)
        flags = {"port": ("--port", port), "host": ("--host", host)}
        host = [host, *values_of(self._args.get("host", ()))][-1]
        port = [port, *values_of(self._args.get("port", ()))][-1]
        if not (port.isascii() and port.isdigit() and 0 < int(port) < 65536):
            raise self._error(f"has args.port {port!r}, which is no port")
        host = {"0.0.0.0": "127.0.0.1", "": "127.0.0.1", "::": "::1"}.get(host, host)
        scheme = "https" if "ssl-certfile" in self._args else url.scheme
        return f"{scheme}://{f'[{host}]' if ':' in host else host}:{port}", {**flags}

    def _rank_flags(self, rank: Target, ranks: Sequence[Target]) -> dict[str, tuple[str, ...]]:
        if len(ranks) == 1:
            return {}
        if own := [name for name in RANK_FLAGS if name in self._args]:
            hint = "Leave it out: vllm_cluster and vllm_rank give each host its own."
            raise self._error(f"has args.{own[0]}, which differs by rank", hint)
        values = {
            "nnodes": len(ranks),
            "node-rank": rank.rank,
            "master-addr": _node_address(ranks[0]),
        }
        flags: dict[str, tuple[str, ...]] = {n: (f"--{n}", str(it)) for n, it in values.items()}
        return flags | ({"headless": ("--headless",)} if rank.rank else {})

    def _docker_words(self) -> Iterator[str]:
        for option in self._play.docker_options:
            is_several = re.match(r"--?[\w-]+\s", option)
            try:
                yield from shlex.split(option) if is_several else [option]
            except ValueError as error:
                raise self._error(f"has docker_options that can't be read: {error}") from None

    def _text(self, key: str, written: str) -> str:
        """Only lookups are rendered: a chat template among the arguments has braces of its own."""

        def render(found: re.Match[str]) -> str:
            from sparkctl.inventory.templates import compile_template, lookup  # Jinja is slow

            self._secret_keys.add(key)
            known = {"lookup": lambda *terms, **how: lookup(self._project, *terms, **how)}
            try:
                return str(compile_template(found[0]).render(known))
            except BadInput:
                raise
            except Exception as error:  # a template is a program, and may raise anything
                raise self._error(f"has {key}, which can't be rendered: {error}") from None

        return _LOOKUP.sub(render, written)

    def _package(self, line: str) -> str:
        line = line.strip()
        if line.endswith(".whl") and not re.search(r"://|\s@\s", line):
            path = self._project / os.path.expanduser(line)
            try:
                parse_wheel_filename(path.name)
                name = f"{file_digest(path)}/{path.name}"
            except InvalidWheelFilename as error:
                raise self._error(f"has packages: {error}") from None
            except OSError as error:
                raise self._error(f"has the wheel {line}: {error.strerror}") from None
            self._wheels[name] = path
            return name
        is_for_pip = line.startswith("--") or re.match(r"[\w+]+://", line)
        try:
            if not is_for_pip or "\n" in line:
                Requirement(line)
        except InvalidRequirement:
            hint = "Write it as in a requirements file, such as vllm==0.36.0."
            raise self._error(f"has the package {line!r}, which is no requirement", hint) from None
        return line

    def _read_files(self) -> Iterator[tuple[str, bytes]]:
        total = 0
        for name in self._play.files:
            written = PurePosixPath(name.replace("\\", "/"))
            if written.is_absolute() or ".." in written.parts or not written.parts:
                raise self._error(f"has the file {name}, which is not a path inside the project")
            top = self._project / written
            for path in sorted(filter(Path.is_file, top.rglob("*"))) if top.is_dir() else [top]:
                try:
                    if (total := total + path.stat().st_size) > MAX_FILES_BYTES:
                        hint = "Keep weights on the hub, or in a folder on the host."
                        raise self._error(f"has over {MAX_FILES_BYTES >> 20} MiB of files", hint)
                    yield path.relative_to(self._project).as_posix(), path.read_bytes()
                except OSError as error:
                    raise self._error(f"has the file {name}: {error.strerror}") from None

    def _error(self, problem: str, hint: str = "") -> BadInput:
        return BadInput(f"the play for {self._play.pattern} {problem}", hint)


def _node_address(rank: Target) -> str:
    """Where the other ranks find it."""
    return rank.env.get("VLLM_HOST_IP") or rank.endpoint.address
