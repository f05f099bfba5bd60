"""An inventory, from its sources to the targets of a rollout."""

import contextlib
import functools
import os
import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sparkctl.documents import Place, read_text
from sparkctl.errors import BadInput
from sparkctl.inventory import connection, patterns, serving
from sparkctl.inventory.config import Config, read_config
from sparkctl.inventory.dynamic import NeedsAnsible, read_with_ansible
from sparkctl.inventory.graph import DeclaredHost, Graph
from sparkctl.inventory.host import Host, Target
from sparkctl.inventory.listing import shown_vars
from sparkctl.inventory.precedence import Precedence
from sparkctl.inventory.scope import LazyMapping, Scope, SharedContext
from sparkctl.inventory.sources import default_sources, is_inline, own_sources, read_source
from sparkctl.inventory.vault import Vault


def load_inventory(
    sources: Sequence[str],
    project: Path,
    extra_vars: Sequence[str] = (),
    *,
    playbook_dir: Path | None = None,
) -> "Inventory":
    """Read `sources`, or else the project's default ones."""
    config, vault = read_config(project), Vault(project)
    playbook_dir = playbook_dir or project / "playbooks"
    sources = [os.path.expanduser(each) for each in sources] or default_sources(project, config)
    if not sources or not all(sources):
        hint = "Add a file to inventory/, name one with -i, or give hosts: --hosts me@box,"
        raise BadInput(f"there is no inventory in {project.absolute()}", hint)
    graph = Graph(deep=config.deep)
    try:
        for source in sources:
            read_source(source, config.ignored, vault.read, graph)
        paths = [Path(each) for each in sources if not is_inline(each)]
        roots = [path if path.is_dir() else path.parent for path in paths]
        playbook_roots = [playbook_dir]
    except NeedsAnsible as need:
        graph = read_with_ansible(sources, need, project, playbook_dir, config.ignored)
        roots, playbook_roots = [], []
    graph.finish()
    precedence = Precedence(graph, roots, playbook_roots, extra_vars, vault)
    return Inventory(graph, precedence, project, playbook_dir, vault, config)


def is_host_list(hosts: str | None, sources: Sequence[str], project: Path) -> bool:
    """Whether `--hosts` names machines outright, and so stands in for the inventory.

    It does if it has a comma, no -i is given, and either a user is named or there is no inventory.
    A mistyped name is thus never dialled as a machine while there is an inventory to check it by.
    """
    if hosts is None or sources or "," not in hosts:
        return False
    names = [name.strip() for name in hosts.split(",") if name.strip()]
    if not names or any(name[0] in "!&~@" or "*" in name for name in names):
        return False
    return all("@" in name for name in names) or not default_sources(project, read_config(project))


def has_own_inventory(project: Path) -> bool:
    return bool(own_sources(project, read_config(project)))


def readable_names(sources: Sequence[str], project: Path) -> list[str]:
    """The groups and hosts that can be read without running a script or opening a vault."""
    graph = Graph()
    with contextlib.suppress(BadInput, NeedsAnsible):
        config = read_config(project)
        for source in sources or default_sources(project, config):
            read_source(os.path.expanduser(source), config.ignored, read_text, graph)
    return [*graph.groups, *graph.hosts]


class Inventory:
    def __init__(
        self,
        graph: Graph,
        precedence: Precedence,
        project: Path,
        playbook_dir: Path,
        vault: Vault,
        config: Config,
    ) -> None:
        self._graph = graph
        self._precedence = precedence
        self._vault = vault
        self.hosts = {
            name: precedence.host(name, graph.hosts[name]) for name in graph.members("all")
        }
        serving.check_spelling(self.hosts.values())
        groups = LazyMapping(graph.groups, graph.members)
        hostvars = LazyMapping(self.hosts, lambda name: self._scope(self.hosts[name]).visible)
        shared = SharedContext(project, playbook_dir, vault, config.defaults, groups, hostvars)
        self._scope = functools.cache(lambda host: Scope(host, shared))
        self._checked_clusters: set[str] = set()

    def select(self, pattern: str, *, allow_empty: bool = False) -> list[Host]:
        """The hosts that match, in Ansible's order. A term that names nothing is `BadInput`."""
        names = patterns.select(pattern, self._graph)
        if not names and not allow_empty:
            none = "The inventory has none. Add yours to it, or run `sparkctl sandbox up`."
            hint = "" if self.hosts else none
            raise BadInput(f"the pattern {pattern!r} leaves no hosts", hint)
        return [self.hosts.get(name) or self._localhost(name) for name in names]

    def cluster_of(self, host: Host) -> str | None:
        """Renders nothing else, so it is safe to ask about hosts that are not selected."""
        return self._scope(host).word("vllm_cluster")

    def target(self, host: Host) -> Target:
        scope, cluster = self._scope(host), self.cluster_of(host)
        if cluster and cluster not in self._checked_clusters:
            serving.check_cluster(cluster, self._clusters.get(cluster, [scope]))
            self._checked_clusters.add(cluster)
        endpoint, launch = connection.endpoint(scope), serving.launch(scope)
        become_password = endpoint.become.password if endpoint.become else None
        secrets = [launch.api_key, endpoint.password, become_password, *scope.decrypted]
        secrets += serving.service_secrets(launch)
        env = serving.own_env(scope)
        return Target(
            name=host.name,
            endpoint=endpoint,
            launch=launch,
            env=env,
            cluster=cluster,
            rank=serving.rank(scope),
            start_order=serving.start_order(scope),
            secrets=tuple(dict.fromkeys(filter(None, secrets))),
        )

    def shown_vars(self, host: Host) -> dict[str, Any]:
        """Its variables as written, fit for JSON, with passwords and keys hidden."""
        return shown_vars(host, self._vault.sources)

    @functools.cached_property
    def _clusters(self) -> dict[str | None, list[Scope]]:
        clusters = defaultdict(list)
        for host in self.hosts.values():
            clusters[self.cluster_of(host)].append(self._scope(host))
        return clusters

    def _localhost(self, name: str) -> Host:
        """As in Ansible, it exists for a pattern that names it, and belongs to no group."""
        member = DeclaredHost(Place("the implicit localhost"), groups={"all"})
        member.vars.put("ansible_connection", "local", member.place)
        member.vars.put("ansible_python_interpreter", sys.executable, member.place)
        return self._precedence.host(name, member)
