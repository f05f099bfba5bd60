"""The faults that changed files have and their pristine versions did not."""

from dataclasses import dataclass, field

from sparkctl.patching.analysis.imports import new_imports
from sparkctl.patching.analysis.names import newly_undefined
from sparkctl.patching.analysis.removals import Removal, broken_imports
from sparkctl.patching.analysis.resolver import Resolver, source_paths
from sparkctl.patching.analysis.revision import Revision, revision_of
from sparkctl.patching.analysis.syntax import OWN_PYTHON, syntax_error
from sparkctl.patching.changes import Files
from sparkctl.patching.tree import Tree


@dataclass(frozen=True)
class Finding:
    """Equal to the same fault on another line, since other patch sets move lines."""

    path: str
    message: str
    line: int = field(compare=False)
    imported: tuple[str, ...] = field(default=(), compare=False)
    """The files of the module that a failing import names."""
    removed_from: str | None = field(default=None, compare=False)
    """The changed file that no longer has what `path` imports."""

    @property
    def caused_in(self) -> str:
        return self.removed_from or self.path


@dataclass(frozen=True)
class Findings:
    faults: list[Finding]
    unread: list[str]
    """Files whose names and imports could not be analysed."""


class FaultFinder:
    def __init__(self, tree: Tree, pristine: Files) -> None:
        self._tree = tree
        self._pristine = pristine
        self._resolver = Resolver(tree, pristine)

    def find(self, changed: Files, only: str | None = None) -> Findings:
        sources = {
            path: content
            for path, content in changed.items()
            if path.endswith(".py") and content is not None and only in (None, path)
        }
        revisions = {path: revision_of(self._pristine[path], new) for path, new in sources.items()}
        faults = self._syntax_errors(sources, revisions)
        broken = {fault.path for fault in faults}
        readable = {path: rev for path, rev in revisions.items() if rev and path not in broken}
        faults += self._failing_imports(readable, changed)
        faults += [
            Finding(path, use.fault, use.line)
            for path, revision in readable.items()
            for use in newly_undefined(revision, path, self._tree.python_version)
        ]
        deleted = [p for p, new in changed.items() if new is None and only in (None, p)]
        removals = [Removal(path, ()) for path in deleted if path.endswith(".py")]
        removals += [Removal(path, rev.lost) for path, rev in readable.items() if rev.lost]
        faults += [fault for each in removals for fault in self._broken_by_removal(each, changed)]
        faults.sort(key=lambda fault: (fault.path, fault.line))
        unread = sorted(sources.keys() - readable.keys() - broken)
        return Findings(list(dict.fromkeys(faults)), unread)

    def _syntax_errors(
        self, sources: dict[str, bytes], revisions: dict[str, Revision | None]
    ) -> list[Finding]:
        errors = self._compile(sources, revisions)
        originals = {path: old for path in errors if (old := self._pristine[path]) is not None}
        broken_before = self._compile(originals, {})
        return [
            Finding(path, f"syntax error: {message}", line)
            for path, (line, message) in errors.items()
            if path not in broken_before
        ]

    def _compile(
        self, sources: dict[str, bytes], revisions: dict[str, Revision | None]
    ) -> dict[str, tuple[int, str]]:
        """Only the install's own Python knows its grammar, but the same version saves asking."""
        if self._tree.python_version != OWN_PYTHON:
            return dict(self._tree.check_syntax(sources)) if sources else {}
        errors = {}
        for path, source in sources.items():
            revision = revisions.get(path)
            if error := syntax_error(revision.after if revision else source):
                errors[path] = error
        return errors

    def _failing_imports(self, revisions: dict[str, Revision], changed: Files) -> list[Finding]:
        added = [(path, new) for path, rev in revisions.items() for new in new_imports(rev, path)]
        causes = self._resolver.failures({new for _, new in added}, changed)
        return [
            Finding(path, causes[new], new.line, source_paths(new.module))
            for path, new in added
            if new in causes
        ]

    def _broken_by_removal(self, removal: Removal, changed: Files) -> list[Finding]:
        return [
            Finding(path, cause, found.line, removed_from=removal.path)
            for path, found, cause in broken_imports(removal, self._tree, self._resolver, changed)
        ]
