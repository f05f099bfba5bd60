"""Host names as inventories write them: `spark[01:09:2]`, `rack-[a:c]:2222`, `[::1]:22`."""

import ipaddress
import itertools
import math
import re
import string
from collections.abc import Sequence

from sparkctl.documents import Place

MAX_HOSTS = 10_000

_BRACKETED = re.compile(r"\[([^\[\]]*)\]")
_WITH_PORT = re.compile(r"\[(.+)\]:([0-9]{1,9})|((?:[^:\[\]]|\[[^\]]*\])+):([0-9]{1,9})")
_NUMBERS = re.compile(r"([0-9]{0,18}):([0-9]{1,18})(?::([1-9][0-9]{0,17}))?")
_LETTERS = re.compile(r"([a-zA-Z]):([a-zA-Z])(?::([1-9][0-9]{0,17}))?")
_RANGE_HINT = "A range is [first:last] or [first:last:step], as in spark[01:16] or rack-[a:c]."


def check_name(name: str, place: Place) -> None:
    if not name or not name.isprintable():
        raise place.error(f"{name!r} can't be a name: it is empty or holds an invisible character")


def is_address(text: str) -> bool:
    """Whether the colons in `text` belong to one address, rather than part a pattern."""
    return _is_ipv6(text) or split_port(text)[1] is not None


def split_port(text: str) -> tuple[str, int | None]:
    found = _WITH_PORT.fullmatch(text)
    if found is None:
        return text, None
    name, port = filter(None, found.groups())
    if _is_ipv6(name) or re.fullmatch(r"[\w.@-]+", _BRACKETED.sub("0", name)):
        return name, int(port)
    return text, None


def expand(text: str, place: Place) -> tuple[list[str], int | None]:
    """The names that `text` stands for, and its port."""
    name, port = split_port(text)
    parts = _BRACKETED.split(name)
    outside = "".join(parts[::2])
    if "[" in outside or "]" in outside:
        raise place.error(f"unbalanced brackets in {text!r}", _RANGE_HINT)
    if ":" in outside and not _is_ipv6(name):
        raise place.error(f"{text!r} is not a host name", "Only a port may follow a colon.")
    choices = [_range(part, place) if i % 2 else [part] for i, part in enumerate(parts)]
    if math.prod(map(len, choices)) > MAX_HOSTS:
        raise place.error(f"{text} is past the limit of {MAX_HOSTS:,} hosts")
    return ["".join(each) for each in itertools.product(*choices)], port


def _range(text: str, place: Place) -> Sequence[str]:
    values: Sequence[str]
    if letters := _LETTERS.fullmatch(text):
        start, end = map(string.ascii_letters.index, letters.group(1, 2))
        values = string.ascii_letters[start : end + 1 : int(letters[3] or 1)]
    elif numbers := _NUMBERS.fullmatch(text):
        first, last, step = numbers[1] or "0", numbers[2], int(numbers[3] or 1)
        width = len(first) if first.startswith("0") else 1
        if width > 1 and len(last) != width:
            raise place.error(f"the ends of [{text}] need the same number of digits", _RANGE_HINT)
        span = range(int(first), int(last) + 1, step)[: MAX_HOSTS + 1]
        values = [str(number).zfill(width) for number in span]
    else:
        raise place.error(f"[{text}] is not a range", _RANGE_HINT)
    if not values:
        raise place.error(f"the range [{text}] runs backwards", _RANGE_HINT)
    return values


def _is_ipv6(text: str) -> bool:
    try:
        ipaddress.IPv6Address(_BRACKETED.sub("0", text))
    except ValueError:
        return False
    return True
