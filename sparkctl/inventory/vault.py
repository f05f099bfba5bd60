"""Ansible's `!vault` and `!unsafe` values, and files that are encrypted whole."""

import os
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sparkctl.documents import Place, parse_yaml, read_text
from sparkctl.errors import BadInput
from sparkctl.inventory.ansible_tools import run_tool

_PASSWORD_HINT = "Set ANSIBLE_VAULT_PASSWORD_FILE, or vault_password_file in ansible.cfg."


@dataclass(frozen=True)
class Encrypted:
    text: str = field(repr=False)


class Unsafe(str):
    """Text that is never rendered."""


def parse_variables(text: str, source: str) -> Any:
    return parse_yaml(text, source, {"!vault": Encrypted, "!unsafe": Unsafe})


class Vault:
    def __init__(self, project: Path) -> None:
        self._project = project
        self._decrypted: dict[str, str] = {}
        self.sources: set[str] = set()
        """The files that were encrypted whole."""

    def read(self, path: Path) -> str:
        text = read_text(path)
        if not text.startswith("$ANSIBLE_VAULT;"):
            return text
        self.sources.add(str(path))
        return self.decrypt(text, Place(str(path)))

    def decrypt(self, text: str, place: Place) -> str:
        if text not in self._decrypted:
            self._decrypted[text] = self._ask_ansible(text, place)
        return self._decrypted[text]

    def _ask_ansible(self, text: str, place: Place) -> str:
        with tempfile.TemporaryDirectory() as folder:
            path = os.path.join(folder, "vault")
            Path(path).write_text(text, encoding="utf-8")
            argv = ["ansible-vault", "decrypt", "--output", "-", path]
            try:
                return run_tool(argv, self._project, "vault-encrypted text", place)
            except BadInput as error:
                hint = f"{error.hint.replace(path, place.source)}\n{_PASSWORD_HINT}"
                raise BadInput(error.message, hint.strip()) from None
