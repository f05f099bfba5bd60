"""`--vary KEY=A,B`: one key of a release, set to each of several values."""

import posixpath
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name
from pydantic import ValidationError

from sparkctl.agent.redaction import is_secret
from sparkctl.documents import suggestion
from sparkctl.errors import BadInput
from sparkctl.inventory import Target
from sparkctl.patching import find_patchset
from sparkctl.project.arguments import flag_name, parse_arguments
from sparkctl.project.playbook import Play
from sparkctl.release.keys import package_name
from sparkctl.release.mixing import mixed
from sparkctl.release.spec import Spec, SpecReader

_WHOLE = ("image", "model")
_NAMED = ("packages", "args", "env", "files", "patchsets")
_KEYS = "A key is image, model, packages.NAME, args.NAME, env.NAME, files.PATH or patchsets.NAME."
_SPELLING: dict[str, Callable[[str], str]] = {
    "args": flag_name,
    "packages": canonicalize_name,
    "files": posixpath.normpath,
}
_SWITCHES = {"true": True, "false": False}
_USES = {**_SWITCHES, "on": True, "off": False, "yes": True, "no": False}


@dataclass(frozen=True)
class Setting:
    key: str
    value: str
    """As it was typed. Empty leaves the key out."""

    def __str__(self) -> str:
        return f"{self.key}={self.value}"

    def applied_to(self, base: Spec, ranks: Sequence[Target], project: Path) -> Spec:
        """It is read as a play of its own, so that it means what it would in a playbook."""
        kind, _, name = self.key.partition(".")
        written = self.in_play({"hosts": ranks[0].name, "model": "any"}, project)
        try:
            donor = SpecReader(Play.model_validate(written), project).spec_for(ranks)
        except ValidationError as error:
            cause = error.errors()[0]["msg"].removeprefix("Value error, ")
            raise BadInput(f"--vary {self}: {cause}") from None
        except BadInput as error:
            raise BadInput(f"--vary {self}: {error.message}", error.hint) from None
        if kind in ("packages", "patchsets"):  # or the key would only be left out
            for other in {_name_of(kind, entry, project) for entry in written[kind]} - {name}:
                hint = "Give a version, a wheel, or a requirement such as NAME @ URL."
                raise BadInput(f"--vary {self} names {other}", hint if kind == "packages" else "")
        used = [each.name for each in base.patches.patchsets]
        if kind == "patchsets" and used and name not in used:
            find_patchset(name, project)  # or a mistyped name would be turned off, to no effect
        if kind == "files" and self.value:
            if len(contents := [*donor.files]) != 1:
                raise BadInput(f"--vary {self}: that is not one file")
            files = {name: contents[0]}
            launches = {host: replace(it, files=files) for host, it in donor.launches.items()}
            donor = replace(donor, launches=launches)
        return mixed(base, donor, [self.key, *[f"args.no-{name}"] * (kind == "args")])

    def in_play(self, play: Mapping[str, Any], project: Path) -> dict[str, Any]:
        """A play as YAML has it, with this key set."""
        kind, _, name = self.key.partition(".")
        value, had = self.value, play.get(kind)
        if kind in _WHOLE:
            return {**play, kind: value or None}
        if kind == "args":
            return {**play, kind: _with_flag(had or {}, name, value)}
        if kind == "env":
            table = {**(had or {}), name: value}
            return {**play, kind: {it: table[it] for it in table if value or it != name}}
        entries = list(had) if isinstance(had, list) else [had] if had else []
        names = [_name_of(kind, entry, project) for entry in entries]
        at = names.index(name) if name in names else len(names)
        entries[at : at + 1] = filter(None, [self._entry(kind, name)])
        return {**play, kind: entries}

    def _entry(self, kind: str, name: str) -> str:
        value = self.value
        if not value or kind == "files":
            return value
        if kind == "patchsets":
            is_used = _USES.get(value.lower())
            return f"{name}@{value}" if is_used is None else name * is_used
        if re.match(r"v?\d", value) and package_name(value) != name:
            return f"{name}=={value}"
        return name + value if value[0] in "<>=!~[@" else value


def parse_variation(text: str) -> list[Setting]:
    key, equals, values = text.partition("=")
    kind, dot, name = key.strip().partition(".")
    if not equals:
        hint = "For example: --vary args.max-num-seqs=4,8,16"
        raise BadInput(f"--vary {text} has no values", hint)
    if not ((kind in _WHOLE and not dot) or (kind in _NAMED and name)):
        close = kind not in _NAMED and suggestion(kind, (*_WHOLE, *_NAMED))
        raise BadInput(f"--vary can't set {key!r}", f"{close or ''} {_KEYS}".strip())
    name = _SPELLING.get(kind, str)(name)
    if kind == "files" and name.partition("/")[0] in ("", ".", ".."):
        raise BadInput(f"--vary can't set {key}, which is not a path inside the server's folder")
    settings = [Setting(kind + dot + name, it.strip()) for it in _split_at_commas(values)]
    if any(is_secret(name if kind in ("args", "env") else "", each.value) for each in settings):
        hint = "A candidate is named by its values, in every report. Put it in a playbook."
        raise BadInput(f"--vary can't set {kind}{dot}{name}, which is a secret", hint)
    if kind == "model" and not all(each.value for each in settings):
        raise BadInput(f"--vary {text} has an empty model")
    return [*dict.fromkeys(settings)]


def _with_flag(args: object, name: str, value: str) -> object:
    new: object = int(value) if re.fullmatch("0|[1-9][0-9]*", value) else value
    flag = {name: _SWITCHES.get(value.lower(), new)} if value else {}
    replaced = (name, f"no-{name}")
    if isinstance(args, Mapping):
        return {key: it for key, it in args.items() if flag_name(str(key)) not in replaced} | flag
    flags = {key: it for key, it in parse_arguments(args).items() if key not in replaced}
    return [word for words in (flags | parse_arguments(flag)).values() for word in words]


def _name_of(kind: str, entry: Any, project: Path) -> str:
    if kind == "patchsets":
        return find_patchset(entry if isinstance(entry, str) else entry["name"], project).name
    return package_name(entry) if kind == "packages" else str(entry)


def _split_at_commas(text: str) -> Iterator[str]:
    """But for those inside brackets, as JSON has them, and those after a backslash."""
    value, depth = "", 0
    for character in text:
        depth += (character in "{[") - (character in "}]")
        if character != "," or depth > 0:
            value += character
        elif value.endswith("\\"):
            value = value[:-1] + character
        else:
            yield value
            value = ""
    yield value
