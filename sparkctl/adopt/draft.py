"""A play as it is put together, with an account of what it could not take."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from sparkctl.adopt import arguments, shell
from sparkctl.agent.redaction import is_secret, secrets_in
from sparkctl.inventory.references import reference

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL | re.ASCII)
_SHELLS = ("sh", "bash", "dash")
_HARMLESS = ("echo", "printf", "set", "true", ":")
_QUIET_PIP_OPTIONS = re.compile(
    r"-q+|-U|--(quiet|upgrade|system|no-cache(-dir)?|break-system-packages|root-user-action=\w+)"
)


@dataclass(kw_only=True)
class PlayDraft:
    """Its texts hold a `reference` in place of each secret that is known for one."""

    origin: str
    image: str | None = None
    packages: list[str] = field(default_factory=list)
    model: str | None = None
    args: list[str] = field(default_factory=list)
    files: dict[str, bytes] = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)
    patchsets: list[str] = field(default_factory=list)
    mounts: list[str] = field(default_factory=list)
    docker_options: list[str] = field(default_factory=list)

    mods: list[Path] = field(default_factory=list)
    """Folders that are yet to become patch sets, packages and files."""
    nodes: int = 1
    left_out: list[str] = field(default_factory=list)
    """What the source has and the play lacks, each with its cause."""
    notes: list[str] = field(default_factory=list)

    def variable(self, name: str) -> str | None:
        """What a shell line finds under that name. A secret is expected from outside."""
        return self.env.get(name, reference(name) if is_secret(name, "") else None)

    def take_script(self, script: str) -> bool:
        """Read lines of shell. Returns whether they start a server."""
        serves = False
        variables: dict[str, str] = {}

        def lookup(name: str) -> str | None:
            return variables.get(name, self.variable(name))

        for words in shell.commands(script, lookup):
            if all(map(_ASSIGNMENT.fullmatch, words)):
                variables |= dict(word.split("=", 1) for word in words)
                self.env |= {name: variables[name] for name in self.env.keys() & variables.keys()}
            elif words[0] == "export":
                for name, equals, value in (word.partition("=") for word in words[1:]):
                    self.env[name] = variables[name] = value if equals else lookup(name) or ""
            elif serves:
                self.left_out.append(f"`{shlex.join(words)}`, which follows the server's command")
            else:
                serves = self.take_command(words)
        return serves

    def take_command(self, words: Sequence[str]) -> bool:
        """Read one command. Returns whether it starts a server."""
        program = os.path.basename(words[0])
        if program in _SHELLS and (script := _inline_script(words)) is not None:
            return self.take_script(script)
        served = arguments.after_program(words)
        if served is None:
            if program not in _HARMLESS and not self.take_install(words):
                self.left_out.append(f"`{shlex.join(words)}`: sparkctl runs only the server")
            return False
        wrappers = []
        for word in words[: len(words) - len(served)]:
            if assignment := _ASSIGNMENT.fullmatch(word):
                self.env[assignment[1]] = assignment[2]
            elif not re.fullmatch(r"exec|env|serve|-[mu]|(.*/)?(python[\d.]*|vllm[\w.]*)", word):
                wrappers.append(word)
        if wrappers:
            self.left_out.append(f"`{shlex.join(wrappers)}`, which stands before `vllm serve`")
        self.take_arguments(arguments.spelled_out(served))
        return True

    def take_arguments(self, words: Sequence[str]) -> None:
        """All that follows `vllm serve`. A rank's own arguments come from the inventory."""
        nodes = arguments.value_of(words, "--nnodes") or ""
        self.nodes = int(nodes) if nodes.isdecimal() else self.nodes
        self.model, rest = arguments.split_model(words)
        self.args = arguments.without(rest, arguments.RANK_FLAGS)

    def take_install(self, words: Sequence[str]) -> bool:
        """Returns whether it is a `pip install` that `packages` can repeat exactly."""
        pip = next((at for at, word in enumerate(words) if re.search(r"\bpip3?$", word)), None)
        if pip is None or list(words[pip + 1 : pip + 2]) != ["install"]:
            return False
        wanted = [word for word in words[pip + 2 :] if not _QUIET_PIP_OPTIONS.fullmatch(word)]
        if not wanted or not all(map(_is_requirement, wanted)):
            return False
        self.packages += [each for each in wanted if each not in self.packages]
        return True

    def take_file(self, path: str, content: bytes) -> bool:
        """Returns whether it goes with the release. One with a secret stays out of the project."""
        text = " ".join(content.decode(errors="replace").split())
        if re.search(r"(?i)\.key$|key.*\.pem$", path) or "PRIVATE KEY" in text or secrets_in(text):
            self.notes.append(f"{path} seems to hold a secret, so it stays where it is")
            return False
        self.files[path] = content
        return True

    def listen_on(self, address: str, port: str) -> None:
        """vLLM's default is every address, and a play's is loopback, so the address is stated."""
        for flag, value, default in (("--host", address, None), ("--port", port, "8000")):
            if (arguments.value_of(self.args, flag) or default) != value:
                self.args = [*arguments.without(self.args, [flag]), flag, value]

    def replace_path(self, old: str, new: str) -> None:
        """As a whole value, or in one such as NAME=PATH, PATH:PATH or JSON."""
        path = re.compile(rf"""(?<![^=:,"]){re.escape(old)}(?![^:,"])""")

        def replaced(text: str) -> str:
            return path.sub(lambda _: new, text)

        self.args = [
            word if arguments.flag_of(group) == "--served-model-name" else replaced(word)
            for group in arguments.grouped(self.args)
            for word in group
        ]
        self.env = {name: replaced(text) for name, text in self.env.items()}

    def values(self) -> list[str]:
        """Those of its arguments and variables, among which are the paths of its files."""
        given = (value for g in arguments.grouped(self.args) for value in arguments.values_of(g))
        return list(dict.fromkeys([*given, *self.env.values()]))


def _inline_script(words: Sequence[str]) -> str | None:
    option = next((at for at, word in enumerate(words) if re.fullmatch(r"-[a-z]*c", word)), None)
    return words[option + 1] if option is not None and option + 1 < len(words) else None


def _is_requirement(word: str) -> bool:
    try:
        Requirement(word)
    except InvalidRequirement:
        return False
    return not word.endswith((".whl", ".tar.gz", ".zip"))
