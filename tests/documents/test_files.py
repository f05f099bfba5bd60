import codecs

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparkctl.documents import decode, find_yaml, read_text
from sparkctl.documents.files import MAX_BYTES
from sparkctl.errors import BadInput

TEXT = "summary: café – naïve\nname: x\n"  # noqa: RUF001
HOSTS = "all:\n  hosts:\n    spark:\n      ansible_user: me\n" * 9
CRLF = TEXT.replace("\n", "\r\n")

SAVED = {
    "UTF-8": TEXT.encode(),
    "Notepad": CRLF.encode("utf-8-sig"),
    "PowerShell 5": CRLF.encode("utf-16"),
    "UTF-16 big-endian": codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"),
    "UTF-16 unmarked": TEXT.encode("utf-16-le"),
    "UTF-16 big-endian unmarked": TEXT.encode("utf-16-be"),
    "UTF-32": TEXT.encode("utf-32"),
    "Windows ANSI": CRLF.encode("cp1252"),
    "classic Mac": TEXT.replace("\n", "\r").encode(),
    "converted to CRLF twice": TEXT.replace("\n", "\r\r\n").encode(),
    "joined by cat": b"".join(line.encode("utf-8-sig") for line in TEXT.splitlines(True)),
    "joined by DOS copy": CRLF.encode() + b"\x1a",
}


@pytest.mark.parametrize("data", SAVED.values(), ids=SAVED)
def test_every_way_of_saving_gives_the_same_text(tmp_path, data):
    (tmp_path / "f").write_bytes(data)
    assert read_text(tmp_path / "f") == TEXT


@settings(derandomize=True, deadline=None, database=None)
@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\x1a\ufeff")))
def test_utf_8_is_never_taken_for_anything_else(text):
    for whole in (text, HOSTS + text, f"# coding: utf-8\n{text}\n{HOSTS}"):
        assert decode(whole.encode(), "f") == whole


@pytest.mark.parametrize(
    "line", ["user: Zoë", "réglé à 5 °C", "# Müller's größte Box", "x: 5 €", "# São João"]
)
@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le", "utf-16-be"])
def test_one_line_with_accents_among_many(line, encoding):
    text = f"{HOSTS}{line}\n{HOSTS}"
    assert decode(text.encode(encoding), "f") == text


def test_a_carriage_return_within_a_line_is_content(tmp_path):
    (tmp_path / "f").write_bytes(b"+print('a\rb')\r\n")
    assert read_text(tmp_path / "f") == "+print('a\rb')\n"


@pytest.mark.parametrize(
    ("data", "problem"),
    [
        (b"PK\x03\x04\x00\x00", "not a text file"),
        ("abc".encode("utf-16")[:-1], "a damaged one"),
        (f"{HOSTS}# основной сервер\n".encode("cp1251"), "not in UTF-8 or Windows-1252"),
        (b"#" * (MAX_BYTES + 1), "limit of 8 MiB"),
    ],
    ids=["binary", "cut short", "Cyrillic", "huge"],
)
def test_what_is_not_text_is_refused(tmp_path, data, problem):
    (tmp_path / "f").write_bytes(data)
    with pytest.raises(BadInput, match=problem):
        read_text(tmp_path / "f")


def test_a_folder_is_refused(tmp_path):
    with pytest.raises(BadInput, match="Is a directory"):
        read_text(tmp_path)


def test_a_missing_file_names_its_neighbour(tmp_path):
    (tmp_path / "site.yml").touch()
    with pytest.raises(BadInput, match=r"Did you mean 'site\.yml'"):
        read_text(tmp_path / "stie.yml")


def test_either_suffix_is_found_but_not_both(tmp_path):
    assert find_yaml(tmp_path / "v1.2") is None
    (tmp_path / "v1.2.yaml").touch()
    for name in ("v1.2", "v1.2.yml", "v1.2.yaml"):
        assert find_yaml(tmp_path / name) == tmp_path / "v1.2.yaml"
    (tmp_path / "v1.2.yml").touch()
    with pytest.raises(BadInput, match="both"):
        find_yaml(tmp_path / "v1.2")
