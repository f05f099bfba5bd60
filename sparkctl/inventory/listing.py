"""A host's variables as they may be shown: as written, but without secrets."""

import math
import re
from collections.abc import Collection, Iterator
from typing import Any

from sparkctl.agent.redaction import REDACTED, is_secret, redact
from sparkctl.inventory.host import Host
from sparkctl.inventory.scope import JINJA
from sparkctl.inventory.vault import Encrypted, Unsafe

# Such as <PASSWORD> in a sample file: it helps to see that nobody has filled it in.
_PLACEHOLDER = re.compile(r"<[A-Z_ -]+>|<[a-z_ -]+>|")
_EXPRESSION = re.compile(r"(\{\{.*?\}\}|\{%.*?%\})", re.DOTALL)
_LABELLED_EXPRESSION = re.compile(r"(--[\w-]+|\b\w+(?==))[= ]+['\"]?(\{\{.*?\}\})")
# Quoted text in a template, unless it is a subscript, a lookup's argument or empty.
_QUOTED = re.compile(r"""(lookup\([^()]*?(?=\)|default)|\[[^\[\]]*\]|''|"")|'[^']*'|"[^"]*\"""")


def shown_vars(host: Host, encrypted_sources: Collection[str]) -> dict[str, Any]:
    secret = _secret_variables(host)
    return {
        name: _shown(value, name in secret or host.vars.places[name].source in encrypted_sources)
        for name, value in host.vars.items()
    }


def _secret_variables(host: Host) -> set[str]:
    """Those that feed a key or a password are as secret as it is."""
    queue = [text for name, value in host.vars.items() for text in _secret_texts(name, value)]
    secret = {name for name, value in host.vars.items() if _holds_secret(name, value)}
    for text in queue:
        used = set(re.findall(r"\w+", " ".join(_EXPRESSION.findall(text))))
        for name in (used & host.vars.keys()) - secret:
            secret.add(name)
            queue.append(str(host.vars[name]))
    return secret


def _secret_texts(name: object, value: object) -> Iterator[str]:
    if _holds_secret(name, value):
        yield str(value)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _secret_texts(key, item)
    elif isinstance(value, str):
        for label, expression in _LABELLED_EXPRESSION.findall(value):
            if is_secret(label, ""):
                yield expression


def _holds_secret(name: object, value: object) -> bool:
    """Whether all of the value is secret. By Ansible's custom, a `vault_` variable is."""
    text = value if isinstance(value, str) else str(value)
    return str(name).startswith("vault_") or (
        is_secret(str(name), "") and is_secret(str(name), text)
    )


def _shown(value: Any, secret: bool) -> Any:
    match value:
        case dict():
            return {
                key: _shown(item, secret or _holds_secret(key, item)) for key, item in value.items()
            }
        case list():
            flags = [str(item).startswith("--") and is_secret(str(item), "") for item in value]
            follows = [False, *flags]
            return [_shown(item, secret or follows[i]) for i, item in enumerate(value)]
        case Encrypted():
            return REDACTED
        case str():
            return _shown_text(value, secret)
        case None | bool():
            return value
        case float() if not math.isfinite(value):
            value = str(value)  # JSON has no such number
    return REDACTED if secret else value


def _shown_text(text: str, secret: bool) -> str:
    if isinstance(text, Unsafe) or not JINJA.search(text):
        return REDACTED if secret and not _PLACEHOLDER.fullmatch(text) else redact(text)
    parts = _EXPRESSION.split(text)
    if secret:
        parts[::2] = [part and REDACTED for part in parts[::2]]
        parts[1::2] = [_QUOTED.sub(lambda m: m[1] or REDACTED, part) for part in parts[1::2]]
    else:
        parts[::2] = map(redact, parts[::2])
    return "".join(parts)
