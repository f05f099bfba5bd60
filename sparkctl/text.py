"""Makes text from hosts and users safe to show and to store."""

import re
from collections.abc import Iterable

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
# C0 and C1 controls but tab and newline, bidirectional overrides, and lone surrogates.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_LABELLED_SECRET = re.compile(
    r"""(
        --(?:api[-_]key|hf[-_]token)(?:=|\s+)
      | \b\w*(?:api_key|hf_token|hub_token|password|secret)['"]?(?:=|:\s*)(?!None\b|null\b)
      | \bBearer\s+
    )(\[[^\]\n]*\]|'[^'\n]*'|"[^"\n]*"|[^\s,'")}]+)""",
    re.IGNORECASE | re.VERBOSE,
)
REDACTED = "<redacted>"


def printable(text: str) -> str:
    """Drop colour codes and spell out whatever else a terminal would act on."""
    plain = _COLOUR.sub("", text).replace("\r\n", "\n")
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], plain)


def hide(text: str, secrets: Iterable[str]) -> str:
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        text = text.replace(secret, REDACTED)
    return text


def redact(text: str, secrets: Iterable[str] = ()) -> str:
    """Hide the given secrets, and any value that is labelled as a key or a password."""
    return _LABELLED_SECRET.sub(rf"\1{REDACTED}", hide(text, secrets))


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"
