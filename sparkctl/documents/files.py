"""Bytes on disk to text, whatever program saved them."""

import os
import re
from pathlib import Path

import chardet

from sparkctl.documents.spelling import suggestion
from sparkctl.errors import BadInput

MAX_BYTES = 8 * 2**20

_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
# Any bytes decode as Windows-1252, but no Western word has four accented letters in a row.
_GARBLED = re.compile("[\u00c0-\u00ff]{4}")
_LEADING_MARK = re.compile("^\ufeff+", re.MULTILINE)  # `cat a b` leaves one in mid-file


def read_text(path: Path) -> str:
    """The file's text with Unix line ends, whatever saved it."""
    return decode(read_bytes(path), str(path))


def read_bytes(path: Path) -> bytes:
    """Never more than the limit, so that a huge file is refused at once."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        raise BadInput(f"{path}: no such file", _similar_file(path)) from None
    except OSError as error:
        raise BadInput(f"{path}: can't be read: {error.strerror}") from error
    if len(data) > MAX_BYTES:
        raise BadInput(f"{path}: larger than the limit of {MAX_BYTES // 2**20} MiB")
    return data


def decode(data: bytes, source: str) -> str:
    found = chardet.detect(data, include_encodings=_ENCODINGS, max_bytes=MAX_BYTES)["encoding"]
    try:
        text = data.decode(found or "utf-8")
    except UnicodeDecodeError:
        raise BadInput(
            f"{source}: not a text file, or a damaged one", "Save it as UTF-8."
        ) from None
    if found == "Windows-1252" and _GARBLED.search(text):
        raise BadInput(f"{source}: not in UTF-8 or Windows-1252", "Save it as UTF-8.")
    if "\0" in text:
        raise BadInput(f"{source}: not a text file", "Save it as plain text, in UTF-8.")
    text = _LEADING_MARK.sub("", text).removesuffix("\x1a")
    return re.sub(r"\r{1,2}\n", "\n", text) if "\n" in text else text.replace("\r", "\n")


def find_yaml(path: Path) -> Path | None:
    """The file at `path`, under either of YAML's suffixes."""
    stem = path.with_suffix("") if path.suffix in (".yml", ".yaml") else path
    found = [name for name in (f"{stem}.yml", f"{stem}.yaml") if os.path.isfile(name)]
    if len(found) == 2 and not os.path.samefile(*found):
        raise BadInput(f"both {found[0]} and {found[1]} exist", "Remove or rename one of them.")
    return Path(found[0]) if found else None


def _similar_file(path: Path) -> str:
    try:
        return suggestion(path.name, os.listdir(path.parent))
    except OSError:
        return ""
