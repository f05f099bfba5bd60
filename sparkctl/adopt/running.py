"""`adopt` without a source: the inventory and the play of servers that are running."""

import re
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from sparkctl.adopt.draft import PlayDraft
from sparkctl.adopt.project import Adopted, inventory_text, playbook_path, writing
from sparkctl.adopt.recording import Running, record
from sparkctl.adopt.server_play import Found, draft_for, grouped_into_servers
from sparkctl.agent.discovery.findings import Edit, Server
from sparkctl.agent.hashing import digest_or_none
from sparkctl.agent.host import Host
from sparkctl.doctor.diagnosis import connected
from sparkctl.doctor.suggestions import become_for, connection_of, host_name, is_described
from sparkctl.errors import BadInput, Refused, SparkctlError
from sparkctl.importer.capture import FileChange, listed
from sparkctl.importer.draft import draft as draft_patchset
from sparkctl.importer.draft import to_yaml
from sparkctl.inventory import Target, has_own_inventory, is_host_list, load_inventory
from sparkctl.inventory.references import Secrets
from sparkctl.patching import Tree
from sparkctl.patching.manifest import MANIFEST
from sparkctl.project.selection import Selection
from sparkctl.starter.project import is_as_init_wrote_it
from sparkctl.transport import check_endpoint
from sparkctl.transport.pipe import Become

_KEPT_AS_GIVEN = ("ansible_ssh_common_args", "sparkctl_state_dir", "vllm_cache_root", "vllm_boot")

WheelFinder = Callable[[str], Tree]
"""Gives the files of an official release of vLLM."""


def adopt_running(
    selection: Selection, *, name: str, port: int | None, find_wheel: WheelFinder
) -> Adopted:
    """`port` chooses among a machine's servers."""
    project = selection.project
    playbook = playbook_path(project, name)
    hosts = _Hosts(selection)
    found = [_find(target, port or hosts.port_of(target)) for target in hosts.targets]
    secrets, plays, running = Secrets(), dict[str, PlayDraft](), dict[str, Running]()
    with tempfile.TemporaryDirectory(prefix="sparkctl-") as staging:
        for ranks in grouped_into_servers(found):
            draft = plays[",".join(each.name for each in ranks)] = draft_for(ranks, secrets)
            originals = _take_edits(ranks[0], draft, Path(staging), find_wheel)
            for each in ranks:
                setup = each.reading.container
                lacks_weights = setup is not None and setup.holds_weights
                running[each.name] = Running(each.server.pid, originals, lacks_weights)
        inventory = hosts.files_for(found)
        with writing(plays, playbook, Path(staging), secrets, inventory) as adopted:
            written = replace(selection, playbook=playbook.absolute(), hosts=None)
            releases, warnings = record(written, running, secrets.values)
            return replace(adopted, releases=releases, notes=[*adopted.notes, *warnings])


class _Hosts:
    """Those that --hosts names, and what the project's inventory knows of them."""

    def __init__(self, selection: Selection) -> None:
        self._project = project = selection.project
        pattern, extra = selection.hosts or "all", selection.extra_vars
        has_own = bool(selection.inventory) or has_own_inventory(project)
        own = load_inventory(selection.inventory, project, extra) if has_own else None
        if own and own.hosts and not is_host_list(pattern, selection.inventory, project):
            named, is_list = own, False
        elif selection.hosts:
            named, is_list = load_inventory([f"{pattern},"], project, extra), True
        else:
            here = ["ansible_connection=local", *extra]
            named, is_list = load_inventory(["localhost,"], project, here), True
        self.targets: list[Target] = []
        self._new: set[str] = set()
        self._given: dict[str, dict[str, Any]] = {}
        for host in named.select("all" if is_list else pattern):
            name, source = host_name(host.name) if is_list else host.name, named
            if own and name in own.hosts:
                host, source = own.hosts[name], own
            elif is_list:
                self._new.add(name)
            if name in self._given:
                raise BadInput(
                    f"{pattern} names {name} twice", "Give each a name in the inventory."
                )
            self._given[name] = source.shown_vars(host)
            self.targets.append(replace(source.target(host), name=name))
            check_endpoint(self.targets[-1].endpoint)

    def port_of(self, target: Target) -> int | None:
        return urlsplit(target.launch.url).port if "vllm_url" in self._given[target.name] else None

    def files_for(self, found: Sequence[Found]) -> dict[Path, object]:
        """A host that the inventory names gets a file of its own, and only for what differs."""
        files: dict[Path, object] = {}
        new = {}
        for target, each in zip(self.targets, found, strict=True):
            if each.name in self._new:
                given = self._given[each.name]
                kept = {key: given[key] for key in _KEPT_AS_GIVEN if key in given}
                new[each.name] = connection_of(target, each.name) | kept | each.variables
            elif differing := _differing(each, target):
                files[self._project / "playbooks/host_vars" / f"{each.name}.yml"] = differing
        if new:
            files[self._new_inventory_file(next(iter(new)))] = {"all": {"hosts": new}}
        for path in files:
            if path.exists() and not is_as_init_wrote_it(path):
                hint = f"Add these lines to it, and adopt again:\n{inventory_text(files[path])}"
                raise Refused(f"{path} exists already", hint.rstrip())
        return files

    def _new_inventory_file(self, host: str) -> Path:
        folder = self._project / "inventory"
        if has_own_inventory(self._project) and not folder.is_dir():
            raise Refused(f"the project's inventory lacks {host}", "Add it, and adopt again.")
        first = folder / "hosts.yml"
        return first if not first.exists() or is_as_init_wrote_it(first) else folder / f"{host}.yml"


def _differing(found: Found, target: Target) -> dict[str, Any]:
    launch, wanted = target.launch, dict(found.variables)
    if target.cluster:
        wanted.pop("vllm_cluster", None)
    if is_described(found.server, launch):
        wanted.pop("vllm_service", None)
    elif launch.service:
        wanted.setdefault("vllm_service", None)
    if launch.api_key:
        wanted.pop("vllm_api_key", None)
    has = {
        "vllm_python": launch.vllm_python,
        "vllm_url": launch.url,
        "vllm_rank": target.rank,
        "vllm_env": target.env,
        "ansible_become": bool(target.endpoint.become),
    }
    if found.server.container:
        wanted.setdefault("vllm_python", "python3")
    return {key: value for key, value in wanted.items() if key not in has or has[key] != value}


def _find(target: Target, port: int | None) -> Found:
    try:
        with connected(target.endpoint) as ask:
            machine = ask(Host.examine, [])
        server = _choose(machine.servers, target, port)
        variables, endpoint = become_for(server, machine.user), target.endpoint
        if variables:  # it will be started again as the user that it runs as
            user = variables.get("ansible_become_user", "root")
            endpoint = replace(endpoint, become=replace(endpoint.become or Become(), user=user))
        with connected(endpoint) as ask:
            reading = ask(Host.read_server, server.pid, target.launch.state_dir)
        return Found(target.name, server, reading, variables)
    except SparkctlError as error:
        error.message = f"{target.name}: {error.message}"
        raise


def _choose(servers: Sequence[Server], target: Target, port: int | None) -> Server:
    on_port = [each for each in servers if port in (None, urlsplit(each.url).port)]
    fitting = on_port or [each for each in servers if each.rank]  # a worker has no port
    fitting = [each for each in fitting if not each.is_ours] or fitting
    if len(fitting) != 1:
        running = ", ".join(f"{each.url} (pid {each.pid})" for each in servers)
        raise Refused(
            ("several vLLM servers run" if fitting else "no vLLM server runs")
            + f" on port {port}" * bool(port),
            f"Choose one with --set port=PORT: {running}." if servers else "",
        )
    [server] = fitting
    if server.doubt:
        raise Refused(server.doubt, "Adopt it with `-e ansible_become=true`.")
    if server.is_ours or (not server.unit and is_described(server, target.launch)):
        raise Refused(f"sparkctl already runs the server at {server.url}", "See `sparkctl status`.")
    if server.container and server.container.unit:
        raise Refused(
            f"{server.container.unit} runs its container, and would start a second server",
            "Keep the unit as its launcher: docs/launchers.md shows how.",
        )
    return server


def _take_edits(
    head: Found, draft: PlayDraft, staging: Path, find_wheel: WheelFinder
) -> dict[str, bytes | None]:
    """Make a patch set of what was changed in vLLM's files. Returns their originals."""
    edits = head.reading.edits
    originals = _originals(edits, head.reading.vllm_version, find_wheel)
    if lost := edits.keys() - originals.keys():
        draft.left_out.append(
            f"a patch set for {listed(edits)}: the original of {listed(lost)} is nowhere to be "
            "had, so these files stay as they are, and count as part of the install"
        )
        return {}
    changes = [
        FileChange(p, old, edits[p].new) for p, old in originals.items() if old != edits[p].new
    ]
    if unloaded := [change.path for change in changes if not edits[change.path].is_loaded]:
        draft.notes.append(f"changed after the server started, so untried: {listed(unloaded)}")
    if changes:
        name = f"adopted-{host_name(head.name)}"
        folder, drafted = (
            staging / "patchsets" / name,
            draft_patchset(changes, "changes.diff", "files"),
        )
        drafted.write(folder)
        summary = f"What had been changed in vLLM {head.reading.vllm_version} on {head.name}."
        manifest = {"name": name, "version": "1.0.0", "summary": summary, **drafted.entries}
        (folder / MANIFEST).write_text(to_yaml(manifest), encoding="utf-8")
        draft.patchsets.append(name)
    return {change.path: change.old for change in changes}


def _originals(
    edits: Mapping[str, Edit], version: str | None, find_wheel: WheelFinder
) -> dict[str, bytes | None]:
    """From the host, or from the official wheel where that has the very file that was installed."""
    found = {path: edit.old for path, edit in edits.items()}
    lacking = [path for path, edit in edits.items() if edit.recorded and edit.old is None]
    if lacking and version and re.fullmatch(r"\d+(\.\d+)+(\.post\d+)?(\+\w+)?", version):
        with suppress(Refused):
            found |= find_wheel(version.partition("+")[0]).read(lacking)
    return {p: old for p, old in found.items() if edits[p].recorded in (None, digest_or_none(old))}
