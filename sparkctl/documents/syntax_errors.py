"""Turns the YAML parser's complaint into a line and a likely fix.

The line itself is never quoted: it may hold a password.
"""

import re

import yaml

from sparkctl.documents.values import Place
from sparkctl.errors import BadInput

MAX_DEPTH = 64
TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels"

_LIKELY_FIXES = (
    (r"^[ -]*\t", "Indent with spaces: YAML does not allow tabs."),
    (r"^ *\u00a0", "It is indented with no-break spaces. Retype them as plain spaces."),
    (r"[:-]\u00a0", "A no-break space follows the colon or the dash. Retype it as a plain space."),
    (r"^ *```", "Remove the ``` lines: they belong to the page that this was copied from."),
    (r"^\s*(//|/\*)", "Remove the comment, or begin it with #."),
    (r"^(<{7}|={7}|>{7})", "Resolve the merge conflict."),
    (r"[:-] +\{\{", 'A value that begins with {{ needs quotes: "{{ name }}".'),
    (r"[:-] +[%@`*&]", "A value that begins with %, @, `, * or & needs quotes."),
    (r'"[^"]*\\[^"\\nt]', "Use single quotes around text with backslashes."),
    (r": +[^\s'\"{\[#][^#]*:( |$)", "A value that holds ': ' needs quotes."),
    (r"^[ -]*\w+(:[^\s:]|\s*=)", "Write 'key: value', with a space after the colon."),
)
_GENERAL_FIX = "Check the indentation, quotes and brackets here and just above."


def explain_syntax(error: Exception, text: str, source: str) -> BadInput:
    if not isinstance(error, yaml.MarkedYAMLError) or error.problem_mark is None:
        return _control_character(text, source)
    lines = text.split("\n")
    at = min(error.problem_mark.line, len(lines) - 1)
    if "nesting depth" in str(error.problem):  # Newer libyaml meets its own bound looking ahead.
        return Place(source, at + 1).error(TOO_DEEP)
    began = error.context_mark.line if error.context_mark else at
    # The scanner often notices a slip only on a later line than the token that holds it.
    unfinished = isinstance(error, yaml.scanner.ScannerError) or "flow" in (error.context or "")
    suspects = [at, began] if unfinished else [at]
    if "mapping values" in str(error.problem):  # the line above may have run on into this one
        suspects.append(max(at - 1, 0))
    problem = f"not valid YAML: {error.problem}"
    for pattern, fix in _LIKELY_FIXES:
        for number in suspects:
            if any(re.search(pattern, line[:1000]) for line in lines[number : number + 1]):
                return Place(source, number + 1).error(problem, fix)
    if unfinished and began != at:
        return Place(source, began + 1).error(
            f"{problem} (seen at line {at + 1})",
            "Look for a missing colon, comma, quote or bracket.",
        )
    return Place(source, at + 1).error(problem, _GENERAL_FIX)


def _control_character(text: str, source: str) -> BadInput:
    found = yaml.reader.Reader.NON_PRINTABLE.search(text)
    if found is None:
        return Place(source).error("not valid YAML", _GENERAL_FIX)
    place = Place(source, text.count("\n", 0, found.start()) + 1)
    return place.error(f"the character U+{ord(found[0]):04X} is not allowed", "Delete it.")
