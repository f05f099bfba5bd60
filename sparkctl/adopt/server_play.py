"""The play and the inventory's variables for a server that was found running."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

import yaml

from sparkctl.adopt import arguments
from sparkctl.adopt.draft import PlayDraft
from sparkctl.agent.discovery.findings import ContainerSetup, Reading, Server
from sparkctl.doctor.suggestions import unit_service
from sparkctl.errors import Refused
from sparkctl.importer.capture import listed
from sparkctl.inventory.references import Secrets
from sparkctl.text import counted

_TAKES_A_PATH = re.compile(r"(?i).*(path|dir|home|root|file|tokenizer|template|config|modules)")
_OF_RANK_0 = ("--host", "--port", "--api-key", "--served-model-name")


@dataclass
class Found:
    """One host's server, or its rank of one."""

    name: str
    server: Server
    reading: Reading
    variables: dict[str, Any] = field(default_factory=dict)
    """What the inventory must say of the host."""

    @property
    def words(self) -> list[str]:
        return arguments.after_program(self.reading.argv) or []

    def setting(self, flag: str) -> str | None:
        """From its command line, or else from its --config file."""
        if (given := arguments.value_of(self.words, flag)) is not None:
            return given
        path = arguments.value_of(self.words, "--config") or ""
        try:  # as leniently as vLLM reads it
            settings = yaml.safe_load(self.reading.named.get(path) or b"")
        except yaml.YAMLError:
            raise Refused(f"{self.name}: the server's {path} is no longer valid YAML") from None
        for name, value in settings.items() if isinstance(settings, dict) else ():
            if value and arguments.flag_of([f"--{name}"]) == flag:
                return str(value[0] if isinstance(value, list) else value)
        return None


def grouped_into_servers(found: Sequence[Found]) -> list[list[Found]]:
    """Ranks that meet at one address are one server."""
    servers: dict[object, list[Found]] = {}
    for each in sorted(found, key=lambda each: each.server.rank or 0):
        meeting = [arguments.value_of(each.words, it) for it in ("--master-addr", "--master-port")]
        servers.setdefault(each.name if each.server.rank is None else (*meeting,), []).append(each)
    for ranks in servers.values():
        nodes = arguments.value_of(ranks[0].words, "--nnodes") or "1"
        if [each.server.rank or 0 for each in ranks] != list(range(int(nodes))):
            raise Refused(
                f"{ranks[0].name} runs rank {ranks[0].server.rank} of a server on {nodes} hosts",
                "Name them all, once each: --hosts me@spark1,me@spark2",
            )
        if "--headless" in ranks[0].words:
            raise Refused(f"{ranks[0].name} runs a headless engine, which answers no requests")
        if len({(bool(each.server.unit), bool(each.server.container)) for each in ranks}) > 1:
            raise Refused(f"the ranks of {ranks[0].name} are not all started in the same way")
        edits = [{(path, edit.new) for path, edit in it.reading.edits.items()} for it in ranks]
        if differing := {path for other in edits for path, _ in other ^ edits[0]}:
            hint = "A release has the same files on every rank. Make them alike, and adopt again."
            raise Refused(f"the ranks of {ranks[0].name} differ in {listed(differing)}", hint)
    return list(servers.values())


def draft_for(ranks: Sequence[Found], secrets: Secrets) -> PlayDraft:
    """Also fills in each rank's `variables`."""
    head = ranks[0]
    draft = PlayDraft(origin=f"the server that ran on {', '.join(each.name for each in ranks)}")
    for each in ranks:
        if not each.server.container or each.server.python != "python3":
            each.variables["vllm_python"] = each.server.python
        if len(ranks) > 1:
            each.variables |= {"vllm_cluster": head.name, "vllm_rank": each.server.rank}
    if head.server.unit:
        _keep_units(ranks, secrets, draft)
        return draft
    if arguments.value_of(head.words, "--distributed-executor-backend") == "ray":
        hint = "Describe its launcher in vllm_service: `sparkctl doctor` prints the lines."
        raise Refused(f"{head.name} serves through Ray, which sparkctl does not start", hint)
    draft.take_arguments(head.words)
    program = head.reading.argv[1 : len(head.reading.argv) - len(head.words)]
    if options := [word for word in program if re.match(r"-[^mu]", word)]:
        draft.left_out.append(f"Python's own {' '.join(options)}: sparkctl runs `vllm serve`")
    _share_variables(ranks, secrets, draft)
    draft.model = draft.model or head.setting("--model")
    if not draft.model:
        raise Refused(f"the server on {head.name} names no model in its command line")
    if not arguments.value_of(head.words, "--api-key"):
        _keep_key(head, head.setting("--api-key"), secrets)
    if setup := head.reading.container:
        _take_container(setup, draft)
    _take_address(head, setup.network if setup else (), draft)
    _take_relative_paths(head.reading, draft)
    for worker in ranks[1:]:
        own = arguments.without(arguments.split_model(worker.words)[1], arguments.RANK_FLAGS)
        if arguments.without(own, _OF_RANK_0) != arguments.without(draft.args, _OF_RANK_0):
            draft.notes.append(f"{worker.name} will be started with the arguments of {head.name}")
    return draft


def _keep_units(ranks: Sequence[Found], secrets: Secrets, draft: PlayDraft) -> None:
    """systemd goes on starting the server, so a boot starts one and not two."""
    for each in ranks:
        unit = each.server.unit
        assert unit
        each.variables |= {"vllm_service": unit_service(unit), "vllm_url": each.server.url}
        _keep_key(each, each.setting("--api-key") or each.reading.env.get("VLLM_API_KEY"), secrets)
        draft.notes.append(f"{unit.name} goes on starting the server, so its arguments stay there")


def _share_variables(ranks: Sequence[Found], secrets: Secrets, draft: PlayDraft) -> None:
    """The play gets those that all ranks have alike, and the inventory the others."""
    envs = [dict(each.reading.env) for each in ranks]
    master = arguments.value_of(ranks[0].words, "--master-addr")
    for each, env in zip(ranks, envs, strict=True):
        address = master if each is ranks[0] else each.reading.node_address
        if len(ranks) > 1 and address:
            env.setdefault("VLLM_HOST_IP", address)
    draft.env = {name: it for name, it in envs[0].items() if all(e.get(name) == it for e in envs)}
    for each, env in zip(ranks, envs, strict=True):
        if own := {name: value for name, value in env.items() if name not in draft.env}:
            each.variables["vllm_env"] = secrets.hide_env(own)


def _keep_key(found: Found, key: str | None, secrets: Secrets) -> None:
    """For the checks, where the play does not have it."""
    if key:
        found.variables["vllm_api_key"] = secrets.hide_args(["--api-key", key])[1]


def _take_address(head: Found, network: Sequence[str], draft: PlayDraft) -> None:
    inside, outside = head.setting("--port") or "8000", str(urlsplit(head.server.url).port)
    is_published = any(it.endswith(f"{outside}:{inside}/tcp") for it in network)
    if not network:
        address = head.setting("--host") or head.server.address
        draft.listen_on(address, head.setting("--port") or outside)
    elif is_published and outside == inside:
        draft.docker_options += network
        draft.listen_on("0.0.0.0", inside)
    else:
        # sparkctl asks a server at the port in its arguments, so that must be the host's port.
        draft.listen_on(head.server.address if is_published else "127.0.0.1", outside)
        draft.left_out.append(f"{' '.join(network)}: it will use the host's network")


def _take_container(setup: ContainerSetup, draft: PlayDraft) -> None:
    draft.image, draft.mounts = setup.image, list(setup.mounts)
    draft.docker_options = list(setup.options)
    draft.left_out += [f"the container's {setting}" for setting in setup.not_carried]
    if setup.installs:
        files = counted(len(setup.installs), "file")
        draft.notes.append(
            f"{files} had been installed in the container ({listed(setup.installs, 2)}), "
            f"so it was saved as the image {setup.image}"
        )
    elif setup.is_saved:
        draft.notes.append(f"its image's name has moved to another build, so it is {setup.image}")
    if setup.restart_policy != "no":
        draft.notes.append(f"its restart policy ({setup.restart_policy}) is now sparkctl's job")


def _take_relative_paths(reading: Reading, draft: PlayDraft) -> None:
    """The server will start in another folder. Small files go with it, and the rest is named."""
    values_of_paths = [
        part
        for group in [*arguments.grouped(draft.args), *map(list, draft.env.items())]
        if _TAKES_A_PATH.fullmatch(group[0].partition("=")[0])
        for value in arguments.values_of(group)
        for part in re.split(r'[=:,"]', value)
    ]
    for word, content in reading.named.items():
        absolute = posixpath.normpath(posixpath.join(reading.cwd, word))
        if posixpath.isabs(word):
            continue
        if word == draft.model:
            draft.model = absolute
            if not arguments.value_of(draft.args, "--served-model-name"):
                draft.args += ["--served-model-name", word]  # which its clients ask for
        if word not in values_of_paths and not (
            re.search(r"[./]", word) and word in draft.values()
        ):
            continue
        if content is None or not draft.take_file(word, content):
            draft.replace_path(word, absolute)
