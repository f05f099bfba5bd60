"""Scripts disagree on their surroundings. These are the guesses, likeliest first."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import product
from pathlib import Path

from sparkctl.importer.scripts.script import Script

_USUAL_LOCATIONS = (
    Path("/usr/local/lib/python3.12/dist-packages"),
    Path("/usr/local/lib/python3.12/site-packages"),
    Path("/opt/venv/lib/python3.12/site-packages"),
)


class Spot(Enum):
    """A folder whose path depends on the run."""

    SITE_PACKAGES = auto()
    PACKAGE = auto()
    SCRIPT_FOLDER = auto()
    EMPTY_FOLDER = auto()


@dataclass(frozen=True)
class Layout:
    locations: tuple[Path, ...]
    """Where the scratch site-packages appears. The first is the one that the script is told."""
    cwd: Spot
    vllm_root: Spot
    """What VLLM_ROOT names."""


def layouts(script: Script, original: Path, extra: Sequence[Path], python: str) -> Iterator[Layout]:
    system_python = sorted(Path("/usr/local/lib").glob("python3.*/dist-packages"))
    kinds = ("dist-packages", "site-packages") if script.mentions("version_info") else ()
    computed = [Path("/usr/local/lib", python, kind) for kind in kinds]
    named = (*extra, *script.locations)
    locations = tuple(
        dict.fromkeys((*named, *_USUAL_LOCATIONS, *system_python, *computed, original))
    )
    folders = [Spot.SITE_PACKAGES, Spot.SCRIPT_FOLDER]
    if script.is_mod or (not script.is_python and len(script.parts) > 1):
        folders.reverse()
    if (original / "vllm").is_dir() and not named:
        folders.append(Spot.PACKAGE)
    roots = [Spot.PACKAGE, Spot.SITE_PACKAGES] if script.mentions("VLLM_ROOT") else [Spot.PACKAGE]
    for cwd, vllm_root in product(folders, roots):
        yield Layout(locations, cwd, vllm_root)


def may_visit_twice(script: Script) -> bool:
    """One that patches every site-packages it finds would patch the scratch copy repeatedly."""
    searches = ("*-packages", "python*", "python3*", "python3.*", "find /")
    both_kinds = script.mentions("site-packages") and script.mentions("dist-packages")
    return len(script.locations) > 1 or both_kinds or any(map(script.mentions, searches))
