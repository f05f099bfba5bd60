"""Names content by its SHA-256."""

import hashlib
from pathlib import Path


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def digest_or_none(data: bytes | None) -> str | None:
    return None if data is None else digest(data)


def file_digest(path: Path) -> str:
    """In bounded memory, since a wheel can have gigabytes."""
    total = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            total.update(chunk)
    return total.hexdigest()
