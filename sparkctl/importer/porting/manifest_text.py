"""Adds a variant to the text of patchset.yaml, so that its comments and layout survive."""

import textwrap
from collections.abc import Mapping

import yaml

from sparkctl.importer.draft import to_yaml
from sparkctl.patching.diff_reader import split_lines

_VARIANT_KEYS = ("edits", "diff", "files")


def with_variant(text: str, variant: Mapping[str, object], comment: str) -> str:
    """The new variant goes last, where it changes nothing for the installs that others fit."""
    expected = yaml.safe_load(text)
    first = {key: expected.pop(key) for key in list(expected) if key in _VARIANT_KEYS}
    expected["variants"] = [*(expected.get("variants") or [first]), dict(variant)]
    edited = _edited(text if text.endswith("\n") else f"{text}\n", variant, comment)
    try:
        if yaml.safe_load(edited) == expected:
            return edited
    except yaml.YAMLError:
        pass
    return to_yaml(expected)  # Flow style or JSON, which has no lines to edit.


def _edited(text: str, variant: Mapping[str, object], comment: str) -> str:
    lines = split_lines(text)
    document = yaml.compose(text, yaml.SafeLoader)
    keys = document.value if document else []
    starts = [key.start_mark.line for key, _ in keys]
    blocks = {
        key.value: _block(lines, start, end)
        for (key, _), start, end in zip(keys, starts, [*starts[1:], len(lines)], strict=True)
    }
    item = f"# {comment}\n{to_yaml([variant])}"
    if "variants" in blocks:
        indent = next(value.start_mark.column for key, value in keys if key.value == "variants")
        lines.insert(blocks["variants"].stop, textwrap.indent(item, " " * indent))
        return "".join(lines)
    moved = [number for key, block in blocks.items() if key in _VARIANT_KEYS for number in block]
    first = textwrap.indent("".join(lines[number] for number in moved), "    ", lambda x: x != "\n")
    lines = ["" if number in moved else line for number, line in enumerate(lines)]
    lines[min(moved, default=0)] = f"variants:\n  - {first[4:]}{textwrap.indent(item, '  ')}"
    return "".join(lines)


def _block(lines: list[str], start: int, end: int) -> range:
    """Without the blank lines and comments that lead up to the next key."""
    while end > start + 1 and lines[end - 1].startswith(("#", "\n")):
        end -= 1
    return range(start, end)
