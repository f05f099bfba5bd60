"""Explains a change that does not fit, in the manner of a compiler."""

import difflib
from collections import Counter, defaultdict

from sparkctl.agent.hashing import digest
from sparkctl.patching.changes import Files, Rename, Substitution, WholeFile
from sparkctl.patching.fitting import Mismatch

_MIN_SIMILARITY = 0.5
_MAX_LINES_SHOWN = 24
_MAX_PLACES_SHOWN = 8
_CANDIDATES = 8
_LONGEST_LINE = 200
_PATHS = "paths start in site-packages, like vllm/v1/core/x.py"


def explain(mismatch: Mismatch) -> str:
    """One line of `change: file: cause`, then whatever shows the cause."""
    change = mismatch.change
    if isinstance(change, Substitution):
        cause = _substitution(change, mismatch.files)
    elif isinstance(change, WholeFile):
        cause = _whole_file(change, mismatch.files[change.path])
    else:
        cause = _rename(change, mismatch.files)
    return f"{change.label}: {change.path}: {cause}"


def _substitution(change: Substitution, files: Files) -> str:
    content = files[change.path]
    if content is None:
        hint = "" if change.path.startswith("vllm/") else f"\n  {_PATHS}"
        return f"0 matches: there is no such file{hint}"
    if change.is_there(files):
        line = _line_at(content, content.index(change.replace))
        count = "1 match" if change.fits(files) else f"{len(change.matches(content))} matches"
        return f"{count}, and its result is at line {line} already: the file is partly patched"
    if not change.find:
        return "the hunk has no context to place it by; make the diff with -U3"
    if matches := change.matches(content):
        lines = [str(_line_at(content, offset)) for offset in matches[:_MAX_PLACES_SHOWN]]
        more = ", ..." if len(matches) > _MAX_PLACES_SHOWN else ""
        return (
            f"{len(matches)} matches, expected 1 (lines {', '.join(lines)}{more})\n"
            "  quote more of the lines around it"
        )
    rows = ["0 matches, expected 1", *_nearest(_lines(change.find), _lines(content))]
    if (b"\r\n" in content) != (b"\r\n" in change.find) and b"\n" in change.find:
        rows.append("  the file and the patch set end their lines differently (CRLF and LF)")
    return "\n".join(rows)


def _whole_file(change: WholeFile, current: bytes | None) -> str:
    if current is None:
        return f"there is no such file to {'delete' if change.content is None else 'replace'}"
    if change.base:
        expected = " or ".join(change.base)
        return (
            "it is not the file that this patch set was made for\n"
            f"  expected sha256 {expected}\n"
            f"  found    sha256 {digest(current)}"
        )
    return (
        "the file exists already, with other contents\n"
        "  to replace it, name its hash under `files`: "
        f"{{source: FILE, base: {digest(current)}}}"
    )


def _rename(change: Rename, files: Files) -> str:
    if files[change.source] is None:
        return f"its source {change.source} does not exist"
    return f"the file exists already, so {change.source} can't take its name"


def _line_at(content: bytes, offset: int) -> int:
    return content.count(b"\n", 0, offset) + 1


def _lines(content: bytes) -> list[str]:
    return content.decode(errors="replace").removesuffix("\n").split("\n")


def _nearest(wanted: list[str], lines: list[str]) -> list[str]:
    def similarity(start: int) -> float:
        window = lines[start : start + len(wanted)]
        # Letters tell short texts apart; over long ones they would take too long.
        if len(wanted) > _MAX_LINES_SHOWN:
            return difflib.SequenceMatcher(None, _stripped(wanted), _stripped(window)).ratio()
        texts = "\n".join(_stripped(wanted)), "\n".join(_stripped(window))
        return difflib.SequenceMatcher(None, *texts, autojunk=False).ratio()

    scored = [(similarity(start), -start) for start in _likely_starts(wanted, lines)]
    score, earliest = max(scored, default=(0, 0))
    if score < _MIN_SIMILARITY:
        return ["  nothing in the file resembles:", *map(_expected, wanted[:3])]
    start = -earliest
    rows = _marked(wanted, lines[start : start + 2 * len(wanted) + 2], start + 1)
    return [f"  the nearest text is at line {start + 1} (- expected, + found):", *_abridged(rows)]


def _stripped(lines: list[str]) -> list[str]:
    return [line.strip()[:_LONGEST_LINE] for line in lines]


def _likely_starts(wanted: list[str], lines: list[str]) -> list[int]:
    """Each line that the two share votes for a place, and a rare line's vote counts for more."""
    places = defaultdict(list)
    for number, line in enumerate(_stripped(lines)):
        if line:
            places[line].append(number)
    quoted = _stripped(wanted)
    longest = max(quoted, key=len)
    votes: Counter[int] = Counter()
    for index, line in enumerate(quoted):
        alike = [line] if line in places else []
        if not alike and line == longest:
            alike = difflib.get_close_matches(line, places, n=3, cutoff=_MIN_SIMILARITY)
        for text in alike:
            for number in places[text]:
                votes[max(number - index, 0)] += len(lines) // len(places[text])
    return [start for start, _ in votes.most_common(_CANDIDATES)]


def _marked(wanted: list[str], found: list[str], first_line: int) -> list[str]:
    rows: list[str] = []
    for tag, i, i_end, j, j_end in difflib.SequenceMatcher(None, wanted, found).get_opcodes():
        if j_end == len(found):
            j_end = min(j_end, j + i_end - i)
        if tag != "equal":
            rows += map(_expected, wanted[i:i_end])
        mark = " " if tag == "equal" else "+"
        rows += [f"  {mark} {first_line + n:5} | {_visible(found[n])}" for n in range(j, j_end)]
    return rows


def _expected(line: str) -> str:
    return f"  -       | {_visible(line)}"


def _visible(line: str) -> str:
    line = line[:_LONGEST_LINE]
    text = line.rstrip(" ")
    return (text + "·" * (len(line) - len(text))).replace("\t", "→").replace("\r", "\\r")


def _abridged(rows: list[str]) -> list[str]:
    if len(rows) <= _MAX_LINES_SHOWN:
        return rows
    first = next((n for n, row in enumerate(rows) if not row.startswith("   ")), 0)
    start = max(first - 3, 0)
    return [*rows[start : start + _MAX_LINES_SHOWN], "          | ..."]
