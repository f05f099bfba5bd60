"""Judges a run. Scripts swallow their failures, so exit code 0 is not enough."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from sparkctl.agent.redaction import redact
from sparkctl.errors import Refused
from sparkctl.importer.capture import FileChange, listed
from sparkctl.importer.scripts.runner import Run
from sparkctl.importer.scripts.script import LOCATION, Script
from sparkctl.text import counted

_SHOWN_LINES = 40
_DOUBT = re.compile(
    r"\b(skip(s|ped|ping)?|already|not (found|applicable|applied|needed|present|patched)"
    r"|no (such file|match(es)?|changes?)|nothing to|no-op|unchanged|mismatch|differs"
    r"|(can|could|did|does) ?(no|n')t|can't|unable to|fail(s|ed|ure)?|warn(ing)?|error|missing"
    r"|absent|ignor(ed|ing)|with fuzz|read-only file system|traceback)\b",
    re.IGNORECASE,
)
_NO_DOUBT = re.compile(r"\b(0|no) (skipped|failed|errors?|warnings?)\b|\w+[=:] ?0\b|\S+\.py\b")
_LOST = re.compile(r"No such file|can't find file")
_WANTS_ARGUMENTS = re.compile(r"(?im)^usage:|sys\.argv\[|line \d+: \$?1: ")
_OFFLINE = re.compile(r"Could not resolve host|name resolution|Network is unreachable")
_MISSING_MODULE = re.compile(r"No module named '(\w+)")
_OUTER_FRAMES = re.compile(r"Traceback \(most recent call last\):\n(?:  .*\n)*(?=  File )")
_KINDS = {
    "install": "a package install",
    "download": "a download",
    "build": "a C++ or CUDA build",
    "service": "a change to the system",
    "daemon": "a daemon left running",
    "file": "a file outside site-packages",
}


@dataclass(frozen=True)
class Verdict:
    script: Script
    run: Run
    changes: Sequence[FileChange]

    @property
    def fault(self) -> str | None:
        changed = [change.path for change in self.changes]
        if self.run.exit_code is None:
            return "did not finish in time (see --timeout)"
        if self.run.exit_code != 0:
            made = [change.path for change in self._made]
            half = f" and is half-applied, having changed {listed(made)}" if made else ""
            return f"failed with exit code {self.run.exit_code}{half}"
        if rejects := [path for path in changed if path.endswith(".rej")]:
            return f"exited with 0, but left rejected hunks in {listed(rejects)}"
        if not (changed or self.run.workspace or self.run.installs):
            return "changed nothing in site-packages"
        return None

    @property
    def merit(self) -> tuple[int, bool, int]:
        """How far it came. Success is no measure: a script that finds no patch fails on none."""
        edits = sum(change.old is not None for change in self._made)
        return edits, not _LOST.search(self.run.output), len(self._made)

    @property
    def _made(self) -> list[FileChange]:
        return [change for change in self.changes if not change.path.endswith((".orig", ".rej"))]

    def refusal(self, fault: str, target: str) -> Refused:
        lines = _OUTER_FRAMES.sub("", redact(self.run.output)).strip("\n").splitlines()
        report = [f"on {target}, {self.script.name} {fault}"]
        if len(lines) > _SHOWN_LINES:
            report.append(f"  | ... {counted(len(lines) - _SHOWN_LINES, 'earlier line')}")
        report += [f"  | {line}" for line in lines[-_SHOWN_LINES:]]
        return Refused("\n".join([*report, *self.uncaptured()]), "\n".join(self._hints()))

    def uncaptured(self) -> list[str]:
        found = dict.fromkeys(self.run.uncaptured)
        if not any(kind == "download" for kind, _ in found):
            lines = self.run.output.splitlines()
            found |= {("download", line): None for line in lines if _OFFLINE.search(line)}
        return [
            f"not captured: {_KINDS.get(kind, kind)}: {redact(detail)[:200]}"
            for kind, detail in found
        ]

    def doubts(self) -> list[str]:
        """What hints at work left undone: failed patches, and lines of its output."""
        failures = [f"`{call}` failed" for call in self.run.failures]
        said = "\n".join([*failures, self.run.output])
        lines = dict.fromkeys(line.strip() for line in redact(said).splitlines())
        return [
            f"the script may have skipped something: {line}"
            for line in lines
            if _DOUBT.search(_NO_DOUBT.sub("", line)) and "not run by sparkctl" not in line
        ]

    def _hints(self) -> list[str]:
        hints = []
        if missing := set(_MISSING_MODULE.findall(self.run.output)):
            own = absent_modules(self.script) | {name for name in missing if name[0] == "_"}
            names = listed(f"{name}.py" if name in own else name for name in missing | own)
            hints.append(
                f"Missing: {names}. Put a helper's file beside the script; "
                "for a package, import against a --root that has it."
            )
        if _LOST.search(self.run.output) and LOCATION.search(self.run.output):
            hints.append("If it computes the path of site-packages, name that path with --at.")
        if _WANTS_ARGUMENTS.search(self.run.output):
            hints.append("Arguments go after `--`, where {root} stands for site-packages.")
        if re.search(r"environment variable|unbound variable", self.run.output):
            hints.append("The script gets none of your variables. Give it one with --env.")
        kinds = {kind for kind, _ in self.run.uncaptured}
        if "install" in kinds:
            hints.append("To import its edits without its installs, pass --skip-installs.")
        if "download" in kinds:
            hints.append("There is no network. A diff that you download can be imported itself.")
        return hints


def absent_modules(script: Script) -> set[str]:
    """Modules that it imports and also speaks of as files, but that are not beside it."""
    imported = re.findall(r"\b(?:import|from) +(\w+)", script.text)
    return {
        name
        for name in imported
        if re.search(rf"(?<![\w/\"']){name}\.py\b", script.text)
        and not (script.folder / f"{name}.py").exists()
    }
