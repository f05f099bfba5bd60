"""Judges a run. Scripts swallow their failures, so exit code 0 is not enough."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from sparkctl.agent.redaction import redact
from sparkctl.errors import Refused
from sparkctl.importer.base import Base
from sparkctl.importer.capture import FileChange, listed
from sparkctl.importer.scripts.runner import Run
from sparkctl.importer.scripts.script import Script
from sparkctl.text import counted

_SHOWN_LINES = 40
_UNDONE = re.compile(
    r"\b(skip(ped|ping)|already|not (found|applicable|applied|needed|present|patched)"
    r"|no (such file|match(es)?|changes?)|nothing to|(can|could|did|does) ?(no|n')t|can't"
    r"|unable to|failed|with fuzz|read-only file system|traceback)\b",
    re.IGNORECASE,
)
# These words also name what a patch is about, as in "patched the warning about missing keys".
_HEDGE = (
    r"\b(skips?|no-op|unchanged|mismatch|differs|fail(s|ure)?|warn(ing)?|error|missing|absent"
    r"|ignor(ed|ing))\b"
)
_HEDGE_ANYWHERE = re.compile(_HEDGE, re.IGNORECASE)
_HEDGE_AS_STATUS = re.compile(
    rf"(^\W*|[]:] +){_HEDGE} *[]:]|([]:,(]|\d|\bbut\b.*|\bleft) *{_HEDGE}\W*$|\d {_HEDGE}",
    re.IGNORECASE,
)
_SUCCESS_OR_ADVICE = re.compile(
    r"\b(ok|applied|patched|fixed|done|success(ful(ly)?)?|must|should)\b|[✓✔✅]", re.IGNORECASE
)
_HARMLESS = re.compile(r"\b(0|no) (skipped|failed|errors?|warnings?)\b|\w+[=:] ?0\b|\S+\.py\b")
_NO_SUCH_FILE = re.compile(r"No such file|can't find file")
_ABSENT = re.compile(r"No such file|not found|not exist|can't (find|open)|[Mm]issing")
_PATH = re.compile(r"(?<![\w.}/-])(?:/|(?=vllm/))[\w.+@/-]*\w")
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
class Result:
    script: Script
    run: Run
    changes: Sequence[FileChange]
    locations: Sequence[Path]
    """Where the script saw site-packages."""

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
    def progress(self) -> tuple[int, bool, int]:
        """How far it came. Success is no measure: a script that finds no patch fails on none."""
        edits = sum(change.old is not None for change in self._made)
        return edits, not _NO_SUCH_FILE.search(self.run.output), len(self._made)

    @property
    def _made(self) -> list[FileChange]:
        return [change for change in self.changes if not change.path.endswith((".orig", ".rej"))]

    def refusal(self, fault: str, base: Base) -> Refused:
        lines = _OUTER_FRAMES.sub("", redact(self.run.output)).strip("\n").splitlines()
        report = [f"on {base.label}, {self.script.name} {fault}"]
        if len(lines) > _SHOWN_LINES:
            report.append(f"  | ... {counted(len(lines) - _SHOWN_LINES, 'earlier line')}")
        report += [f"  | {line}" for line in lines[-_SHOWN_LINES:]]
        return Refused("\n".join([*report, *self.uncaptured()]), "\n".join(self._hints(base)))

    def uncaptured(self) -> list[str]:
        found = dict.fromkeys(self.run.uncaptured)
        if not any(kind == "download" for kind, _ in found):
            lines = self.run.output.splitlines()
            found |= {("download", line): None for line in lines if _OFFLINE.search(line)}
        return [
            f"not captured: {_KINDS.get(kind, kind)}: {redact(detail)[:200]}"
            for kind, detail in found
        ]

    def skip_warnings(self) -> list[str]:
        """What hints at work left undone: failed patches, and lines of its output."""
        failures = [f"`{call}` failed" for call in self.run.failures]
        said = "\n".join([*failures, self.run.output])
        lines = dict.fromkeys(line.strip() for line in redact(said).splitlines())
        return [
            f"the script may have skipped something: {line}"
            for line in lines
            if _admits_a_skip(_HARMLESS.sub("", line)) and "not run by sparkctl" not in line
        ]

    def _hints(self, base: Base) -> list[str]:
        hints = []
        if missing := set(_MISSING_MODULE.findall(self.run.output)):
            own = absent_modules(self.script) | {name for name in missing if name[0] == "_"}
            names = listed(f"{name}.py" if name in own else name for name in missing | own)
            hints.append(
                f"Missing: {names}. Put a helper's file beside the script; "
                "for a package, import against a --root that has it."
            )
        hints += dict.fromkeys(
            filter(None, (self._path_hint(p, base) for p in self._absent_paths()))
        )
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

    def _absent_paths(self) -> list[Path]:
        lines = filter(_ABSENT.search, self.run.output.splitlines())
        paths = (Path(found) for line in lines for found in _PATH.findall(line))
        return [path for path in paths if path.name != self.script.path.name]

    def _path_hint(self, path: Path, base: Base) -> str | None:
        """Why the script found nothing at `path`, and what would help."""
        mounted = [place for place in self.locations if path.is_relative_to(place)]
        roots = [folder for folder in (path, *path.parents) if folder.name.endswith("-packages")]
        if mounted or not path.is_absolute():
            inner = path.relative_to(mounted[0]) if mounted else path
            if (base.folder / inner).exists():
                return None
            return f"{base.label} has no {inner}. Is the script for another version?"
        for folder in path.parents:
            inner = path.relative_to(folder)
            if inner.parts[0] == "vllm" and (base.folder / inner).exists():
                roots.append(folder)
        if roots and roots[0].name:
            return f"It looks for vLLM in {roots[0]}. Put it there with --at {roots[0]}."
        for name in (path.name, *(folder.name for folder in path.parents[:-1])):
            if (beside := self.script.folder / name).exists():
                place = next(each for each in (path, *path.parents) if each.name == name)
                option = shlex.quote(f"{beside}:{place}")
                return f"It expects {name} at {place}. Put it there with --mount {option}."
        return f"If {path} is a file that comes with the script, pass --mount FILE:{path}."


def _admits_a_skip(line: str) -> bool:
    if _UNDONE.search(line) or _HEDGE_AS_STATUS.search(line):
        return True
    return bool(_HEDGE_ANYWHERE.search(line)) and not _SUCCESS_OR_ADVICE.search(line)


def absent_modules(script: Script) -> set[str]:
    """Modules that it imports and also speaks of as files, but that are not beside it."""
    imported = re.findall(r"\b(?:import|from) +(\w+)", script.text)
    return {
        name
        for name in imported
        if re.search(rf"(?<![\w/\"']){name}\.py\b", script.text)
        and not (script.folder / f"{name}.py").exists()
    }
