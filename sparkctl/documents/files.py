"""Bytes on disk to text, whatever program saved them."""

import codecs
import os
import re
from pathlib import Path

from sparkctl.documents.spelling import suggestion
from sparkctl.errors import BadInput

MAX_BYTES = 8 * 2**20

# UTF-32 comes first: its little-endian mark begins with that of UTF-16.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_STRAY_BYTE = re.compile("[\udc80-\udcff]")
_LEADING_MARK = re.compile("^\ufeff+", re.MULTILINE)  # `cat a b` leaves one in mid-file


def read_text(path: Path) -> str:
    """The file's text with Unix line ends, whatever saved it."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        raise BadInput(f"{path}: no such file", _similar_file(path)) from None
    except OSError as error:
        raise BadInput(f"{path}: can't be read: {error.strerror}") from error
    if len(data) > MAX_BYTES:
        raise BadInput(f"{path}: larger than the limit of {MAX_BYTES // 2**20} MiB")
    return decode(data, str(path))


def decode(data: bytes, source: str) -> str:
    encoding = _encoding(data)
    try:
        text = data.decode(encoding, "surrogateescape" if encoding == "utf-8" else "strict")
    except UnicodeDecodeError as error:
        raise BadInput(f"{source}: damaged {encoding.upper()} text", "Save it as UTF-8.") from error
    if "\0" in text:
        raise BadInput(f"{source}: not a text file", "Save it as plain text, in UTF-8.")
    text = _STRAY_BYTE.sub(_as_windows_1252, _LEADING_MARK.sub("", text)).removesuffix("\x1a")
    return re.sub(r"\r{1,2}\n", "\n", text) if "\n" in text else text.replace("\r", "\n")


def find_yaml(path: Path) -> Path | None:
    """The file at `path`, under either of YAML's suffixes."""
    stem = path.with_suffix("") if path.suffix in (".yml", ".yaml") else path
    found = [name for name in (f"{stem}.yml", f"{stem}.yaml") if os.path.isfile(name)]
    if len(found) == 2 and not os.path.samefile(*found):
        raise BadInput(f"both {found[0]} and {found[1]} exist", "Remove or rename one of them.")
    return Path(found[0]) if found else None


def _encoding(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    # Unmarked UTF-16 shows itself by the zero byte beside a first character in ASCII.
    if len(data) >= 2 and data[:2].count(0) == 1:
        return "utf-16-be" if data[0] == 0 else "utf-16-le"
    return "utf-8"


def _as_windows_1252(stray: re.Match[str]) -> str:
    return stray[0].encode("utf-8", "surrogateescape").decode("cp1252", "replace")


def _similar_file(path: Path) -> str:
    try:
        return suggestion(path.name, os.listdir(path.parent))
    except OSError:
        return ""
