"""Judges a host's key by known_hosts files, as OpenSSH does.

paramiko's own reader knows no wildcards or revoked keys, and fails on `@cert-authority`.
"""

import base64
import hashlib
import hmac
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sparkctl.transport.pipe import Unreachable
from sparkctl.transport.ssh_config import matches, parsed_once
from sparkctl.transport.ssh_settings import SshSettings


@dataclass(frozen=True)
class _Entry:
    marker: str
    hosts: str
    key_type: str
    key: bytes
    place: str

    def covers(self, name: str) -> bool:
        if not self.hosts.startswith("|1|"):
            return matches(name, self.hosts.lower().split(","))
        with suppress(ValueError):
            salt, digest = map(base64.b64decode, self.hosts[3:].split("|"))
            return hmac.digest(salt, name.encode(), "sha1") == digest
        return False


@parsed_once
def _read(path: Path) -> list[_Entry]:
    entries = []
    for number, line in enumerate(path.read_text("utf-8", errors="replace").splitlines(), 1):
        if line.lstrip().startswith("#"):
            continue
        fields = line.split() if line.lstrip().startswith("@") else ["", *line.split()]
        with suppress(ValueError):
            marker, hosts, key_type, key = fields[:4]
            key_bytes = base64.b64decode(key, validate=True)
            entries.append(_Entry(marker, hosts, key_type, key_bytes, f"{path}:{number}"))
    return entries


def _entries(paths: Iterable[Path], name: str) -> list[_Entry]:
    found: list[_Entry] = []
    for path in paths:
        with suppress(OSError):
            found += [entry for entry in _read(path) if entry.covers(name)]
    return found


class KnownHost:
    """What the files say about one host."""

    def __init__(self, settings: SshSettings) -> None:
        self._settings = settings
        self._files = (*settings.user_known_hosts, *settings.global_known_hosts)
        self._bare_name = settings.key_alias or settings.host
        with_port = settings.port != 22 and not settings.key_alias
        self._name = f"[{settings.host}]:{settings.port}" if with_port else self._bare_name
        self._entries = _entries(self._files, self._name)
        self._keys = [entry for entry in self._entries if not entry.marker]
        self.trusted = False
        """Whether the key that was judged is on record. A password goes to no other host."""

    def key_types(self) -> set[str]:
        return {entry.key_type for entry in self._keys}

    def verify(self, key_type: str, key: bytes, hint: str) -> None:
        """Raise `Unreachable` unless authentication may go ahead."""
        # With nothing on record for its port, OpenSSH accepts the key of the bare name.
        entries = self._entries + ([] if self._keys else _entries(self._files, self._bare_name))
        same = {entry.marker: entry for entry in entries if entry.key == key}
        what = f"the host key of {self._name} ({key_type} {_fingerprint(key)})"
        if "@revoked" in same:
            raise Unreachable(f"{what} is marked as revoked in {same['@revoked'].place}")
        if "" in same:
            self.trusted = True
        elif not self._keys:
            self._accept_new(key_type, key, what, hint)
        elif self._settings.strictness != "no":
            raise Unreachable(
                f"{what} has changed: {self._keys[0].place} holds another",
                "If the host was reinstalled, remove that line and log in once with ssh.",
            )

    def _accept_new(self, key_type: str, key: bytes, what: str, hint: str) -> None:
        if self._settings.strictness == "yes":
            if any(entry.marker == "@cert-authority" for entry in self._entries):
                hint = "paramiko can't check host certificates. Set ansible_connection to ssh."
            raise Unreachable(f"{what} is not known", hint)
        self.trusted = True
        for path in self._settings.user_known_hosts[:1]:
            with suppress(OSError):
                _append(path, f"{self._name} {key_type} {base64.b64encode(key).decode()}\n")


def _append(path: Path, line: str) -> None:
    path.parent.mkdir(mode=0o700, exist_ok=True)
    unfinished = path.is_file() and path.read_bytes()[-1:] not in (b"", b"\n")
    with path.open("a", encoding="utf-8") as file:
        file.write(f"\n{line}" if unfinished else line)


def _fingerprint(key: bytes) -> str:
    return "SHA256:" + base64.b64encode(hashlib.sha256(key).digest()).decode().rstrip("=")
