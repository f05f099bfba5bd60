"""Names content by its SHA-256."""

import hashlib


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def digest_or_none(data: bytes | None) -> str | None:
    return None if data is None else digest(data)
