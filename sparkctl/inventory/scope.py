"""One host's variables, each rendered when it is first asked for."""

import functools
import os
import re
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from sparkctl.documents import Items, Place, Table, suggestion, validate
from sparkctl.errors import BadInput
from sparkctl.inventory.host import Host
from sparkctl.inventory.ini_format import Commented
from sparkctl.inventory.vault import Encrypted, Unsafe, Vault

T = TypeVar("T")

JINJA = re.compile(r"\{[{%#]")


class LazyMapping(Mapping[str, Any]):
    def __init__(self, keys: Collection[str], make: Callable[[str], Any]) -> None:
        self._keys = keys
        self._make = functools.cache(make)

    def __getitem__(self, key: str) -> Any:
        if key not in self._keys:
            raise KeyError(key)
        return self._make(key)

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)


@dataclass(frozen=True)
class SharedContext:
    """What all the hosts of an inventory share."""

    project: Path
    playbook_dir: Path
    vault: Vault
    defaults: Table
    groups: Mapping[str, list[str]]
    hostvars: Mapping[str, Mapping[str, Any]]


class _Undefined(BadInput):
    """A template needs a variable that is not set. An outer `default` may yet forgive it."""


class Scope:
    def __init__(self, host: Host, shared: SharedContext) -> None:
        self.host = host
        self.decrypted: list[str] = []
        self._shared = shared
        self._rendered: dict[str, Any] = {}
        self._rendering: list[str] = []

    def find(self, *spellings: str) -> str | None:
        """The spelling that counts: as in Ansible, the last of them that is set."""
        for variables in (self.host.vars, self._shared.defaults):
            for name in reversed(spellings):
                if variables.get(name) is not None:
                    return name
        return None

    def value(self, name: str) -> Any:
        if name in self._rendering:
            loop = " > ".join([*self._rendering[self._rendering.index(name) :], name])
            raise self.error(name, f"is defined by itself: {loop}")
        if isinstance(self._holder(name)[name], Commented):
            hint = "Move the comment to a line of its own, or put the whole value in quotes."
            raise self.error(name, "ends in a comment, which is a part of the value here", hint)
        if name not in self._rendered:
            self._rendering.append(name)
            try:
                self._rendered[name] = self._render(self._holder(name)[name], self.place(name))
            finally:
                self._rendering.pop()
        return self._rendered[name]

    def text(self, *spellings: str) -> str | None:
        """A variable as text, so that the password 0123 is not 83. Empty counts as unset."""
        name = self.find(*spellings)
        if name is None:
            return None
        value = self.value(name)
        if isinstance(value, dict | list):
            raise self.error(name, "should be text", "Text that begins with [ or { needs quotes.")
        text = "" if value is None else self.place(name).written or str(value)
        if not _fits_a_command_line(text):
            raise self.error(name, "holds a character that is not valid text")
        return text or None

    def word(self, *spellings: str) -> str | None:
        """As `text`, for names and paths, where blanks at the ends are never meant."""
        return (self.text(*spellings) or "").strip() or None

    def typed(self, shape: type[T], default: T, *spellings: str) -> T:
        name = self.find(*spellings)
        if name is None or self.value(name) in ("", None):
            return default
        value = self.value(name)
        if isinstance(value, bool) and shape is not bool:
            value = str(value)  # or `port: yes` would pass for 1
        return validate(value, shape, self.place(name), f"{name} of {self.host.name}")

    def place(self, name: str) -> Place:
        return self._holder(name).places[name]

    def error(self, name: str, problem: str, hint: str = "") -> BadInput:
        return self.place(name).error(f"{name} of {self.host.name} {problem}", hint)

    @functools.cached_property
    def visible(self) -> Mapping[str, Any]:
        """What a template sees: the host's variables, and Ansible's own."""
        from sparkctl.inventory.templates import lookup

        source = os.path.abspath(self.host.place.source)
        own = {
            "inventory_hostname": self.host.name,
            "inventory_hostname_short": self.host.name.partition(".")[0],
            "inventory_file": source,
            "inventory_dir": os.path.dirname(source),
            "playbook_dir": os.path.abspath(self._shared.playbook_dir),
            "ansible_playbook_python": sys.executable,
            "group_names": list(self.host.groups),
            "groups": self._shared.groups,
            "hostvars": self._shared.hostvars,
            "lookup": lambda *terms, **options: lookup(self._shared.project, *terms, **options),
        }
        if "ansible_host" not in self.host.vars:
            own["ansible_host"] = self.host.name
        names = own.keys() | self.host.vars.keys()
        return LazyMapping(names, lambda name: own[name] if name in own else self._or_missing(name))

    def _holder(self, name: str) -> Table:
        from_config = self.host.vars.get(name) is None and name in self._shared.defaults
        return self._shared.defaults if from_config else self.host.vars

    def _or_missing(self, name: str) -> Any:
        from sparkctl.inventory.templates import Missing

        try:
            return self.value(name)
        except _Undefined as error:
            return Missing(hint=error.message)

    def _render(self, value: Any, place: Place) -> Any:
        if isinstance(value, Table):
            table = Table()
            for key, item in value.items():
                table.put(key, self._render(item, value.places[key]), value.places[key])
            return table
        if isinstance(value, Items):
            items = Items()
            for index, item in enumerate(value):
                items.add(self._render(item, value.places[index]), value.places[index])
            return items
        if isinstance(value, Encrypted):
            self.decrypted.append(self._shared.vault.decrypt(value.text, place))
            return self.decrypted[-1]
        if isinstance(value, str) and not isinstance(value, Unsafe) and JINJA.search(value):
            return self._evaluate(value, place)
        return value

    def _evaluate(self, text: str, place: Place) -> Any:
        import jinja2

        from sparkctl.inventory.templates import compile_template, require_defined

        subject = f"{place}: {self._rendering[-1]} of {self.host.name} can't be rendered"
        try:
            template = compile_template(text)
            known = {name: self.visible[name] for name in template.names if name in self.visible}
            return require_defined(template.render(known))
        except jinja2.UndefinedError as error:
            unset = re.match(r"'(\w+)' is undefined", str(error))
            hint = suggestion(unset[1], map(str, self.host.vars)) if unset else ""
            raise _Undefined(f"{subject}: {error}", hint) from None
        except BadInput:
            raise
        except Exception as error:  # a template is a program, and may raise anything
            hint = "To keep braces as they are, tag the value !unsafe."
            syntax = isinstance(error, jinja2.TemplateSyntaxError)
            raise BadInput(f"{subject}: {error}", hint if syntax else "") from None


def _fits_a_command_line(text: str) -> bool:
    return not re.search("[\0\ud800-\udfff]", text)
