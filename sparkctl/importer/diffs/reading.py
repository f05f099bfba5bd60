"""Takes from a diff or a mailed patch the parts that concern an install."""

import email
import email.policy
import re
from dataclasses import dataclass, field
from pathlib import Path

from sparkctl.documents import read_text
from sparkctl.errors import BadInput
from sparkctl.importer.repository import is_repository_only
from sparkctl.patching import BadDiff, FileDiff, parse_diff

EXPORT_MARK = "# Written by sparkctl"
"""Starts a diff whose paths are all meant for site-packages, as they stand."""

_HEADERS = re.compile(rb"^(--- .*\n\+\+\+ .*\n@@ |diff --git )", re.MULTILINE)
_GIT_FILE = re.compile(rb"^(?=diff --git )", re.MULTILINE)
_GIT_NAME = re.compile(rb'diff --git .* "?b/([^"\n]+)')
_MODE_ONLY = re.compile(rb"diff --git .*\nold mode .*\nnew mode .*\n(?!index|---|similarity)")
_SAVED_ON_WINDOWS = re.compile(rb"\A(\xef\xbb\xbf|\xff\xfe|\xfe\xff)|^@@ [^\n]*\r$", re.MULTILINE)


@dataclass
class Diff:
    files: list[FileDiff] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    description: str = ""
    is_export: bool = False


def is_diff(path: Path) -> bool:
    if path.suffix in (".diff", ".patch"):
        return True
    content = _content(path)
    is_script = path.suffix in (".py", ".sh") or content.startswith(b"#!")
    return not is_script and bool(_HEADERS.search(content))


def read_diff(path: Path) -> Diff:
    content = _content(path)
    diff = Diff(
        description=_description(content),
        is_export=content.startswith(EXPORT_MARK.encode()),
    )
    # Sifted before parsing, since a picture under docs/ is no reason to refuse.
    sections = [_sifted(section, diff) for section in _GIT_FILE.split(content)]
    wanted = b"".join(sections)
    try:
        diff.files = parse_diff(wanted) if _HEADERS.search(wanted) or not diff.left_out else []
    except BadDiff as error:
        raise BadInput(f"{path}: {error}") from None
    return diff


def _content(path: Path) -> bytes:
    content = path.read_bytes()
    return read_text(path).encode() if _SAVED_ON_WINDOWS.search(content) else content


def _sifted(section: bytes, diff: Diff) -> bytes:
    """An unwanted file becomes filler lines, so that errors still name the right line."""
    header = _GIT_NAME.match(section)
    name = header[1].decode(errors="replace") if header else None
    if name and not diff.is_export and (is_repository_only(name) or _MODE_ONLY.match(section)):
        diff.left_out.append(name)
        return b"#\n" * section.count(b"\n")
    return section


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
