"""A patch set's `requires`. Loaded only for one that has it, since `packaging` is slow to load."""

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version


def is_requirement(text: str) -> bool:
    try:
        SpecifierSet(text)
    except InvalidSpecifier:
        return False
    return True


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
