"""Reads the OpenSSH command-line arguments that an inventory gives."""

import functools
import getopt
import re
import shlex
from dataclasses import dataclass

from sparkctl.errors import BadInput

_FLAGS = "46AaCfGgKkMNnqsTtVvXxYyB:b:c:D:E:e:F:I:i:J:L:l:m:O:o:P:p:Q:R:S:W:w:"
_KEYWORD_OF_VALUE = {"-i": "identityfile", "-J": "proxyjump", "-l": "user", "-p": "port"}
_SETTING_OF_SWITCH = {
    "-A": "ForwardAgent yes",
    "-a": "ForwardAgent no",
    "-C": "Compression yes",
    "-q": "LogLevel QUIET",
    "-T": "RequestTTY no",
    "-v": "LogLevel DEBUG",
    "-x": "ForwardX11 no",
}
_SETTING = re.compile(r"\s*([A-Za-z0-9]+)(?:\s*=\s*|\s+)(\S.*?)\s*")


@dataclass(frozen=True)
class Option:
    keyword: str
    """Lower case, as in ssh_config; or the flag itself, such as "-F", where none stands for it."""
    value: str
    written: str
    """Its name as the user wrote it, for messages."""

    def words(self) -> list[str]:
        """The value split at spaces outside quotes, up to a comment."""
        try:
            return shlex.split(re.sub(r"\s#.*", "", self.value))
        except ValueError as error:
            raise BadInput(f"the SSH option {self.written} can't be read: {error}") from None


def parse_setting(text: str) -> Option | None:
    """`Keyword value` or `Keyword=value`, as after -o and in ssh_config."""
    found = _SETTING.fullmatch(text)
    return Option(found[1].lower(), found[2], found[1]) if found else None


@functools.cache
def parse_args(args: tuple[str, ...]) -> tuple[Option, ...]:
    try:
        pairs, rest = getopt.getopt(list(args), _FLAGS)
    except getopt.GetoptError as error:
        raise BadInput(f"the SSH arguments can't be read: {error}") from None
    if rest:
        raise BadInput(
            f"the SSH arguments hold {rest[0]!r}, which is not an option",
            """Quote a value that has spaces: -o ProxyCommand="ssh -W %h:%p gateway".""",
        )
    return tuple(_option(flag, value) for flag, value in pairs)


def _option(flag: str, value: str) -> Option:
    if flag in _KEYWORD_OF_VALUE:
        return Option(_KEYWORD_OF_VALUE[flag], shlex.quote(value), flag)
    if flag != "-o" and flag not in _SETTING_OF_SWITCH:
        return Option(flag, value, flag)
    if setting := parse_setting(_SETTING_OF_SWITCH.get(flag, value)):
        return setting
    raise BadInput(f"the SSH option {value!r} is not of the form Name=value")
