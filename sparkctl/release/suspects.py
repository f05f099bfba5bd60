"""Which of a release's changes a failure points at. Pure, and it needs no restart."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from sparkctl.checks.causes import entries_of, root_cause
from sparkctl.patching import PatchSet

_FRAME = re.compile(r'File "(?P<path>[^"]+)", line (?P<line>\d+)')
_NO_MODULE = re.compile(r"(?:No module named|cannot import name '\w+' from) '(\w+)")
_TELLING = 12


@dataclass(frozen=True)
class Suspect:
    key: str
    why: str


def suspects_of(
    message: str, log: Sequence[str], changed: Collection[str], patchsets: Sequence[PatchSet]
) -> list[Suspect]:
    """`log` is that of a server that died. Only a key that changed can be a suspect."""
    found = [Suspect(key, why) for key in changed if (why := _mention(key, message))]
    own = [each for each in patchsets if f"patchsets.{each.name}" in changed]
    raisers = (
        Suspect(f"patchsets.{each.name}", f"it wrote line {line} of {path}, in the traceback")
        for file, line, source in _fatal_frames(log)
        for each in reversed(own)
        for path, lines in _written_by(each)
        if file.endswith(f"/{path}") and any(_is_in(written, source) for written in lines)
    )
    if innermost := next(raisers, None):
        found = [innermost, *(each for each in found if each.key != innermost.key)]
    return found


def _mention(key: str, message: str) -> str:
    kind, _, name = key.partition(".")
    quoted = re.escape(name)
    if kind == "patchsets":
        said = r"no line of this start matches|the log has|its exercise failed"
        if found := re.search(rf"(?<![\w-]){quoted}: ({said})", message):
            return "its confirmation is missing" if "no line" in found[1] else "its log check fails"
        return ""
    if kind == "packages":
        modules = [module.replace("_", "-").lower() for module in _NO_MODULE.findall(message)]
        return "the import that failed is from it" if name in modules else ""
    if kind == "args":  # vLLM's own messages spell `--max-model-len` as max_model_len
        words = "[-_]".join(map(re.escape, name.split("-")))
        quoted = rf"(?:--(?:no-)?){'?' * ('-' in name)}{words}"
    elif kind not in ("env", "files"):
        return ""
    return "the error names it" if re.search(rf"(?<![\w-]){quoted}(?![\w-])", message) else ""


def _fatal_frames(log: Sequence[str]) -> Iterator[tuple[str, str, str]]:
    """The file, line number and source of each frame, from the innermost outwards."""
    entries, cause = entries_of(log), root_cause(log)
    end = next((n for n, (_, text) in enumerate(entries) if cause and text.strip() == cause), 0)
    below = ""
    for process, text in reversed(entries[:end]):
        if process != entries[end][0]:
            continue
        if text.startswith("Traceback "):
            return
        if frame := _FRAME.search(text):
            yield frame["path"], frame["line"], below
        below = text.strip()


def _written_by(patchset: PatchSet) -> Iterator[tuple[str, set[str]]]:
    for variant in patchset.variants:
        for edit in variant.edits:
            yield edit.file, _lines(edit.replace) - _lines(edit.find)
        for path, file in variant.files.items():
            yield path, _lines((file.content or b"").decode(errors="replace"))
        diff = (variant.diff or b"").decode(errors="replace")
        for section in re.split(r"^\+\+\+ (?:b/)?", diff, flags=re.MULTILINE)[1:]:
            header, *lines = section.splitlines()
            added = "\n".join(line[1:] for line in lines if line.startswith("+"))
            yield header.partition("\t")[0], _lines(added)


def _is_in(written: str, source: str) -> bool:
    """An edit may replace part of a line. A short part, such as `)`, is in too many."""
    return written == source or (len(written) >= _TELLING and written in source)


def _lines(text: str) -> set[str]:
    return {line.strip() for line in text.splitlines()} - {""}
