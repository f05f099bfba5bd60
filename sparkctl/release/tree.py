"""A host's install as it was before sparkctl changed it, and compositions shared among hosts."""

import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from sparkctl.agent.hashing import digest_or_none
from sparkctl.agent.host import Host
from sparkctl.agent.survey import Survey
from sparkctl.patching import Composition, Tree
from sparkctl.release.drift import Drift
from sparkctl.release.patches import Patches
from sparkctl.transport.client import P, R, Verb

_COMPOSITIONS_TRIED = 4


class Agent(Protocol):
    """A link, or the agent itself in this process."""

    survey: Survey

    def call(self, verb: Verb[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R: ...


@dataclass
class Answers:
    """All that a composition has asked of a tree."""

    hashes: dict[str, str | None] = field(default_factory=dict)
    recorded: dict[str, str | None] = field(default_factory=dict)
    modules: dict[str, bool | None] = field(default_factory=dict)


class HostTree:
    """The install as it is now."""

    def __init__(self, agent: Agent, install: Drift | None = None) -> None:
        install = install or Drift.of(agent.survey)
        self.vllm_version = install.site.install.vllm_version
        self.python_version = install.site.install.python_version
        self._call, self._launch = agent.call, install.launch

    def read(self, paths: Sequence[str]) -> Mapping[str, bytes | None]:
        return self._call(Host.read, paths, self._launch) if paths else {}

    def recorded(self, paths: Sequence[str]) -> Mapping[str, str | None]:
        return self._call(Host.recorded, paths, self._launch) if paths else {}

    def find_modules(self, names: Sequence[str]) -> Mapping[str, bool | None]:
        return self._call(Host.find_modules, names, self._launch) if names else {}

    def search(self, packages: Sequence[str], pattern: str) -> Sequence[str]:
        return self._call(Host.search_sources, packages, pattern, self._launch)

    def check_syntax(self, files: Mapping[str, bytes]) -> Mapping[str, tuple[int, str]]:
        return self._call(Host.check_syntax, files, self._launch) if files else {}


class PristineTree:
    def __init__(
        self, agent: Agent, current: Tree | None = None, install: Drift | None = None
    ) -> None:
        install = install or Drift.of(agent.survey)
        self._current = current or HostTree(agent, install)
        self.vllm_version = self._current.vllm_version
        self.python_version = self._current.python_version
        self.answers = Answers()
        self._agent, self._launch = agent, install.launch
        now, pristine = install.site.hashes, install.pristine()
        self.covered = {path: old for path, old in pristine.items() if old != now[path]}
        """The pristine hash of each file that is something else now."""

    def read(self, paths: Sequence[str]) -> Mapping[str, bytes | None]:
        files = dict(self._current.read([path for path in paths if path not in self.covered]))
        covered = {path: self.covered[path] for path in paths if path in self.covered}
        names = [*filter(None, covered.values())]
        blobs = self._agent.call(Host.blobs, names) if names else {}
        files.update({path: blobs[name] if name else None for path, name in covered.items()})
        self.answers.hashes.update({path: digest_or_none(data) for path, data in files.items()})
        return files

    def hashes(self, paths: Sequence[str]) -> dict[str, str | None]:
        now = self._agent.call(Host.hashes, paths, self._launch) if paths else {}
        return {path: self.covered.get(path, now.get(path)) for path in paths}

    def recorded(self, paths: Sequence[str]) -> Mapping[str, str | None]:
        found = self._current.recorded(paths)
        # vLLM's own are part of the install's identity.
        self.answers.recorded.update({p: h for p, h in found.items() if not p.startswith("vllm/")})
        return found

    def find_modules(self, names: Sequence[str]) -> Mapping[str, bool | None]:
        found = dict(self._current.find_modules(names))
        for path, pristine in self.covered.items():
            module = path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
            if module in found:
                found[module] = pristine is not None
        self.answers.modules.update(found)
        return found

    def search(self, packages: Sequence[str], pattern: str) -> Sequence[str]:
        covered = (path for path in self.covered if path.endswith(".py"))
        return sorted({*self._current.search(packages, pattern), *covered})

    def check_syntax(self, files: Mapping[str, bytes]) -> Mapping[str, tuple[int, str]]:
        return self._current.check_syntax(files)

    def would_give(self, answers: Answers) -> bool:
        return (
            self.hashes([*answers.hashes]) == answers.hashes
            and self.recorded([*answers.recorded]) == answers.recorded
            and self.find_modules([*answers.modules]) == answers.modules
        )


class Composer:
    """Identical hosts share one fetch, one composition and one analysis."""

    def __init__(self) -> None:
        self._first = defaultdict[object, threading.Lock](threading.Lock)
        self._known = defaultdict[object, list[tuple[Answers, Composition]]](list)

    def compose(self, patches: Patches, agent: Agent, install: Drift) -> Composition:
        build = install.site.install
        kind = (patches.stored, build.identity, build.python_version)
        known, tree = self._known[kind], PristineTree(agent, install=install)
        with self._first[kind]:
            if not known:
                return _compose(patches, tree, known)
        for answers, composition in known[:_COMPOSITIONS_TRIED]:
            if PristineTree(agent, install=install).would_give(answers):
                return composition
        return _compose(patches, tree, known)


def _compose(
    patches: Patches, tree: PristineTree, known: list[tuple[Answers, Composition]]
) -> Composition:
    composition = patches.compose(tree)
    known.append((tree.answers, composition))
    return composition
