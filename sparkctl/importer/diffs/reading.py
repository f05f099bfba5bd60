"""Takes from a diff or a mailed patch the parts that concern an install."""

import email
import email.policy
import re
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

from sparkctl.errors import BadInput
from sparkctl.importer.capture import listed
from sparkctl.importer.repository import is_repository_only
from sparkctl.patching import BadDiff, FileDiff, parse_diff
from sparkctl.patching.diff_reader import as_written, mangling

EXPORT_MARK = "# Written by sparkctl"
"""Starts a diff whose paths are all meant for site-packages, as they stand."""

_HEADERS = re.compile(rb"^(--- .*\n\+\+\+ .*\n@@ |diff --git )", re.MULTILINE)
# Git's ---/+++ lines follow a header of its own, and a plain diff's can follow a hunk.
_SECTION = re.compile(rb"^(?=diff )|^(?:[-+ \\].*)?\n(?=--- .*\n\+\+\+ .*\n@@ )", re.MULTILINE)
_GIT_NAME = re.compile(rb'diff --git .* "?b/([^"\n]+)')
_MODE_ONLY = re.compile(rb"diff --git .*\nold mode .*\nnew mode .*\n(?!index|---|similarity)")
_ONLY_IN = re.compile(
    rb"^Only in (.+?)/?: (?!__pycache__$|.*\.(?:pyc|orig|rej)$)(.+)$", re.MULTILINE
)


@dataclass
class Diff:
    files: list[FileDiff] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    description: str = ""
    warnings: list[str] = field(default_factory=list)
    is_export: bool = False


def is_diff(path: Path) -> bool:
    if path.suffix in (".diff", ".patch"):
        return True
    content = as_written(path)
    is_script = path.suffix in (".py", ".sh") or content.startswith(b"#!")
    return not is_script and bool(_HEADERS.search(content) or mangling(content))


def read_diff(path: Path) -> Diff:
    content = as_written(path)
    diff = Diff(
        description=_description(content),
        is_export=content.startswith(EXPORT_MARK.encode()),
    )
    if named := [b"/".join(parts).decode(errors="replace") for parts in _ONLY_IN.findall(content)]:
        diff.warnings.append(f"not captured, since `diff` ran without -N: {listed(named)}")
    # Sifted before parsing, since a picture under docs/ is no reason to refuse.
    wanted = b"".join(_sifted(section, diff) for section in _sections(_ONLY_IN.sub(b"#", content)))
    try:
        is_all_sifted = _HEADERS.search(content) and not _HEADERS.search(wanted)
        diff.files = [] if is_all_sifted else parse_diff(wanted)
    except BadDiff as error:
        raise BadInput(f"{path}: {error}") from None
    return diff


def _sections(content: bytes) -> list[bytes]:
    starts = [found.end() for found in _SECTION.finditer(content)]
    return [content[start:end] for start, end in pairwise([0, *starts, len(content)])]


def _sifted(section: bytes, diff: Diff) -> bytes:
    """An unwanted file becomes filler lines, so that errors still name the right line."""
    header = _GIT_NAME.match(section)
    name = header[1].decode(errors="replace") if header else None
    if name is None or diff.is_export:
        return section
    if is_repository_only(name):
        diff.left_out.append(name)
    elif _MODE_ONLY.match(section):
        diff.warnings.append(f"not captured: the new mode of {name}")
    else:
        return section
    return b"#\n" * section.count(b"\n")


def _description(content: bytes) -> str:
    """A commit's message, or whatever else comes before the first file."""
    first_file = _HEADERS.search(content)
    preamble = content[: first_file.start() if first_file else 0]
    if not re.match(rb"From[ :]", preamble):
        text = preamble.decode(errors="replace")
        return re.sub(r"(?m)^(# ?|(diff|Index:|Only in|====).*)", "", text).strip()
    mail = email.message_from_string(preamble.decode(errors="replace"), policy=email.policy.default)
    subject = re.sub(r"^\[PATCH[^\]]*\] *", "", str(mail["subject"] or ""))
    body = re.split(r"(?m)^---$", str(mail.get_payload()))[0]
    return f"{subject}\n\n{body.strip()}".strip()
