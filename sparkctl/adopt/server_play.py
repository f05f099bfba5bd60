"""The play and the inventory's variables for a server that was found running."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from sparkctl.adopt import arguments
from sparkctl.adopt.draft import PlayDraft
from sparkctl.agent.discovery.findings import ContainerSetup, Reading, Server
from sparkctl.doctor.suggestions import unit_service
from sparkctl.documents import decode, parse_yaml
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
    draft.model = draft.model or _model_in_config(head)
    if head.reading.container:
        _take_container(head, head.reading.container, draft)
    else:
        draft.listen_on(head.server.address, str(urlsplit(head.server.url).port))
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
        key = arguments.value_of(each.words, "--api-key") or each.reading.env.get("VLLM_API_KEY")
        if key:
            each.variables["vllm_api_key"] = secrets.hide_args(["--api-key", key])[1]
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


def _model_in_config(head: Found) -> str:
    path = arguments.value_of(head.words, "--config") or ""
    content = head.reading.named.get(path)
    settings = parse_yaml(decode(content, path), path) if content else None
    if not (isinstance(settings, dict) and settings.get("model")):
        raise Refused(f"the server on {head.name} names no model in its command line")
    return str(settings["model"])


def _take_container(head: Found, setup: ContainerSetup, draft: PlayDraft) -> None:
    draft.image, draft.mounts = setup.image, list(setup.mounts)
    draft.docker_options = list(setup.options)
    inside = arguments.value_of(draft.args, "--port") or "8000"
    outside = str(urlsplit(head.server.url).port)
    is_published = any(it.endswith(f"{outside}:{inside}/tcp") for it in setup.network)
    if is_published and outside == inside:
        draft.docker_options += setup.network
        draft.listen_on("0.0.0.0", inside)
    else:
        # sparkctl asks a server at the port in its arguments, so that must be the host's port.
        is_private = bool(setup.network) and not is_published
        draft.listen_on("127.0.0.1" if is_private else head.server.address, outside)
        if setup.network:
            draft.left_out.append(f"{' '.join(setup.network)}: it will use the host's network")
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
        if (
            content is None
            or re.search(r"(?i)\.key$|key.*\.pem$", word)
            or b"PRIVATE KEY" in content
        ):
            draft.replace_path(word, absolute)
        else:
            draft.files[word] = content
