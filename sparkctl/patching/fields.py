"""The checked value types that patch sets are made of."""

import base64
import re
from typing import Annotated

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version
from pydantic import AfterValidator, BeforeValidator, PlainSerializer

_RESERVED_FOLDERS = {".sparkctl", "__pycache__"}
_LONGEST_FILE_NAME = 255


def check_site_path(path: str) -> str:
    """The path in its one spelling, so that two patch sets can't name a file in two ways."""
    parts = [part for part in path.split("/") if part not in ("", ".")]
    if path.startswith(("/", "~")) or ".." in parts:
        raise ValueError(f"{path!r} leaves site-packages; write it like vllm/v1/core/x.py")
    if not parts or path.endswith("/") or "\\" in path or not path.isprintable():
        raise ValueError(f"{path!r} is not a file's path; write it like vllm/v1/core/x.py")
    if any(len(part.encode()) > _LONGEST_FILE_NAME for part in parts):
        raise ValueError(f"{path!r} has a name longer than {_LONGEST_FILE_NAME} bytes")
    if reserved := _RESERVED_FOLDERS.intersection(parts):
        raise ValueError(f"{path!r} is in {min(reserved)}, which can't be patched")
    if {"site-packages", "dist-packages"}.intersection(parts):
        raise ValueError(f"{path!r} starts above site-packages; write it like vllm/v1/core/x.py")
    return "/".join(parts)


def check_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}", name):
        raise ValueError(f"{name!r} is not a name: use letters, digits, '.', '_' and '-'")
    return name


def _check_version(version: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._+-]*", version):
        raise ValueError(f'{version!r} is not a version; write it like "1.0.0"')
    return version


def _check_requirement(specifier: str) -> str:
    try:
        SpecifierSet(specifier)
    except InvalidSpecifier:
        example = '">=0.23,<0.28"'
        raise ValueError(
            f"{specifier!r} is not a range of versions; write it like {example}"
        ) from None
    return specifier


def _check_regex(pattern: str) -> str:
    try:
        matches_anything = re.search(pattern, "")
    except (re.error, OverflowError) as error:
        raise ValueError(f"{pattern!r} is not a regular expression: {error}") from None
    if matches_anything:
        raise ValueError(f"{pattern!r} matches an empty line, so it would prove nothing")
    return pattern


def _check_sha256(digest: str) -> str:
    digest = digest.lower().removeprefix("sha256:")
    if not re.fullmatch(r"[0-9a-f]{64}", digest):
        raise ValueError("expected a SHA-256 in 64 hex digits, as sha256sum prints it")
    return digest


def _check_text(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise ValueError(f"{text[error.start]!r} is not a character") from None
    return text


def _from_base64(value: object) -> object:
    return base64.b64decode(value, validate=True) if isinstance(value, str) else value


def _to_base64(value: bytes) -> str:
    return base64.b64encode(value).decode()


SitePath = Annotated[str, AfterValidator(check_site_path)]
Name = Annotated[str, AfterValidator(check_name)]
VersionLabel = Annotated[str, AfterValidator(_check_version)]
Requirement = Annotated[str, AfterValidator(_check_requirement)]
Regex = Annotated[str, AfterValidator(_check_regex)]
Sha256 = Annotated[str, AfterValidator(_check_sha256)]
Text = Annotated[str, AfterValidator(_check_text)]
Blob = Annotated[
    bytes, BeforeValidator(_from_base64), PlainSerializer(_to_base64, when_used="json")
]


def admits(requirement: str, vllm_version: str) -> bool:
    """A build counts as the release that it leads up to; an untagged one is never outside."""
    try:
        version = Version(vllm_version)
    except InvalidVersion:
        return True
    untagged = version.release[:2] < (0, 1) or (
        version.release in ((0, 1), (0, 1, 0)) and version.is_devrelease
    )
    return untagged or all(
        clause.contains(_as_precise_as(clause.version, version), prereleases=True)
        for clause in SpecifierSet(requirement)
    )


def _as_precise_as(bound: str, version: Version) -> Version:
    """Drop the dev, rc, post and local parts, unless the bound itself names such a part."""
    names_a_release = bound.removesuffix(".*").replace(".", "").isdigit()
    return Version(version.base_version) if names_a_release else version
