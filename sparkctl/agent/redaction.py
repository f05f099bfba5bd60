"""The one rule for what is a secret, and the means to keep secrets out of text."""

import re
from collections.abc import Iterable, Iterator, Mapping

REDACTED = "<redacted>"

# Names are compared in snake case, so that HF_TOKEN, --hf-token and hfToken are one name.
_SECRET_WORD = re.compile(
    r"passw(?:or)?ds?(?=_|$)|passphrase|secrets?(?=_|$)|credentials?(?=_|$)|token(?=_|$)"
    r"|(?:api|access|private)_?keys?(?=_|$)"
    r"|(?:^|_)(?:key|pass|auth|authorization|cookie|webhook(?:_url)?)(?:_\d+)?$|_(?:pwd?|pat)$"
    r"|_keys$|(?<=otlp_)(?:\w+_)?headers$"
)
_NOT_A_CREDENTIAL = re.compile(
    r"(?:^|_)(?:bos|eos|pad|unk|mask|start|end|stop|first|inter|next|per|max|min|num)_(?:\w+_)?token"
    r"(?<!_api_token)(?<!_hf_token)(?<!_access_token)(?<!_auth_token)"
    r"|(?:^|_)(?:public|host|cache|hash|sort|num|max|extra)_keys?$"
    r"|_(?:file|path|dir|ids?|name|type|mode|prompts?|tree)$"
)
_SWITCH = re.compile(r"[01]|true|false|yes|no|on|off|none|null", re.IGNORECASE)
_FIGURE = re.compile(r"[-+]?\d+(?:\.\d+)?(?:%|[a-zA-Z]{1,3})?")
_SHORT_NUMBER = re.compile(r"\d{1,5}|\d+\.\d+")

# Secrets that show by their form, whatever they are called. One group of each match is the secret.
_BY_FORM = re.compile(
    r"""://[^\s/:@]*:([^\s/'"]+)(?=@)
      | (?<!ssh)://([^\s/:@'"]{16,})(?=@)
      | (?<![\w:/@.%-])[\w.%-]+:([^\s/:'"]+)(?=@(?!sha256)[\w.-]+:\d+\b)
      | \b(?i:bearer|authorization['"]?[:=]\ *['"]?(?:basic|token))(?:\ +|%20)([\w.~+/=%-]+)
      | \bcurl\b[^\n]{0,400}?\ (?:-u|-U|--user|--proxy-user)[\ =]*['"]?[^\s:]*:([^\s'"]+)
      | \bsshpass\ +-p\ *['"]?([^\s'"]+)
      | ://(?:hooks\.slack\.com|discord(?:app)?\.com/api/webhooks)/([^\s'"]+)
      | [?&](?i:key|token|sig|signature|x-amz-signature)=([^\s&'"]+)
      | \b(hf_[A-Za-z0-9]{30,}|(?:gh[opsur]_|github_pat_|glpat-|nvapi-|sk-|xox[abp]-)[\w-]{20,})
      | \b(A[KS]IA[A-Z0-9]{16})\b
      | PRIVATE\ KEY-----\s*([\w+/=\s]*[\w+/=])
    """,
    re.VERBOSE,
)
# `--flag value`, `'--flag', 'value'`, `NAME=value`, `name: value` and `'name': 'value'`.
_LABEL = re.compile(
    r"(?<![\w-])(?!(?<=/)[\w-]+:\S)"  # but not a mount, such as /etc/passwd:/etc/passwd:ro
    r"""(?:(--[\w-]+)(?:=|[ \t]+|['"], *)|([\w-]+)['"]?(?:=|:[ \t]*))"""
)
_VALUE = re.compile(r"""\[[^\]\n]*\]|'[^'\n]*'|"[^"\n]*"|(?!--)[^\s,'")}]+(?<!;)""")
_FURTHER_KEY = re.compile(r" +([\w+/][\w.~+/=-]*)(?=[\s'\"]|$)")
_EVERYDAY_WORDS = ("key", "token", "pass", "auth")
_REFERENCE = re.compile(r"""['"]?(?:\$[{(]?[A-Z_]|\$[{(]|\{\{|<redacted>|(?i:bearer|basic)\b)""")
_LONG_ENOUGH_TO_BE_UNIQUE = 8


def is_secret(name: str, value: str) -> bool:
    """Whether a variable, or a flag such as `api-key`, holds a secret.

    The value counts too. `HF_HUB_DISABLE_IMPLICIT_TOKEN=1` is a switch, and `HTTPS_PROXY` is a
    secret if its URL has a password. An empty value is judged by its name.
    """
    return _is_named_as_secret(name, value) or bool(secrets_in(value))


def secrets_in(text: str) -> list[str]:
    """The secrets in a command line, a URL or a log, to pass to `redact` as known ones."""
    return [text[start:end].strip("'\"") for start, end in secret_spans(text)]


def secrets_of(name: str, value: str) -> list[str]:
    """What to hide of a variable or a flag: all of a key, but only the password of a URL."""
    return [value] if value and _is_named_as_secret(name, value) else secrets_in(value)


def secrets_of_env(env: Mapping[str, str]) -> list[str]:
    return [secret for name, value in env.items() for secret in secrets_of(name, value)]


def is_wholly_secret(name: str, value: str) -> bool:
    """As a key is, and a URL with a password in it is not."""
    return value in secrets_of(name, value)


def redact(text: str, known: Iterable[str] = ()) -> str:
    """Hide the known secrets, and those that show by their label or their form."""
    text = hide(text, known)
    parts, done = [], 0
    for start, end in secret_spans(text):
        parts += [text[done:start], REDACTED]
        done = end
    return "".join(parts) + text[done:]


def redact_output(output: str, command: str) -> str:
    """What a user's command printed, which may quote its own line or credentials from it."""
    with_arguments = [line.strip() for line in command.splitlines() if " " in line.strip()]
    return redact(output, [*with_arguments, *secrets_in(command)])


def hide(text: str, known: Iterable[str]) -> str:
    """Hide the known secrets alone, as in source code, where `api_key=key` is none."""
    secrets = {part for each in known for part in (each, *each.splitlines()) if part.strip()}
    patterns = [
        _pattern_for(secret)
        for secret in sorted(secrets, key=len, reverse=True)
        # Hiding the password 12 wherever it stands would spoil figures, and give it away.
        if secret in text and not _SWITCH.fullmatch(secret) and not _SHORT_NUMBER.fullmatch(secret)
    ]
    return re.sub("|".join([REDACTED, *patterns]), REDACTED, text)


def _pattern_for(secret: str) -> str:
    """A short secret is hidden only as a whole word: the password `spark` leaves `sparkctl`."""
    if len(secret) >= _LONG_ENOUGH_TO_BE_UNIQUE:
        return re.escape(secret)
    return rf"(?<![^\W_])(?<!\d\.){re.escape(secret)}(?![^\W_]|\.\d)"


def _is_named_as_secret(name: str, value: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[-.]", "_", name.lstrip("-")).lower()
    found = list(_SECRET_WORD.finditer(words))
    if not found or _NOT_A_CREDENTIAL.search(words) or _SWITCH.fullmatch(value):
        return False
    # A password can be a PIN, but TOKEN_BUDGET=4096 and draft_token=3 are figures.
    if found[-1][0].strip("_") in ("key", "token") and _SHORT_NUMBER.fullmatch(value):
        return False
    return found[-1].end() == len(words) or not _FIGURE.fullmatch(value)


def secret_spans(text: str) -> list[tuple[int, int]]:
    """In order, and each once, although a secret may show by its label and by its form."""
    spans: list[tuple[int, int]] = []
    for start, end in sorted(_matches(text)):
        if spans and start < spans[-1][1]:
            spans[-1] = spans[-1][0], max(end, spans[-1][1])
        else:
            spans.append((start, end))
    return spans


def _matches(text: str) -> Iterator[tuple[int, int]]:
    for found in _BY_FORM.finditer(text):
        if not _REFERENCE.match(found[found.lastindex or 0]):
            yield found.span(found.lastindex or 0)
    for label in _LABEL.finditer(text):
        name = label[1] or label[2]
        if name in _EVERYDAY_WORDS or not _is_named_as_secret(name, ""):
            continue
        value = _VALUE.match(text, label.end())
        if not value or _REFERENCE.match(value[0]) or not value[0].strip("'\"[]"):
            continue
        if _is_named_as_secret(name, value[0].strip("'\"")):
            yield value.span()
            takes_several = label[0].replace("_", "-") == "--api-key "
            while takes_several and (value := _FURTHER_KEY.match(text, value.end())):
                yield value.span(1)
