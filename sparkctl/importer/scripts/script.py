"""A patch script or a mod folder, and what reading it tells of the surroundings that it expects."""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from itertools import product, takewhile
from pathlib import Path

from sparkctl.importer.capture import as_text
from sparkctl.importer.folders import files
from sparkctl.patching.analysis.syntax import parse

# An absolute path, or one in a diff's header that is meant for `patch -d /`.
LOCATION = re.compile(
    r"(?:(?<![\w.*})/-])/|(?<=[-+]{3} [ab]/)|(?<=[-+]{3} )(?![ab]/))"
    r"((?:[\w.+-]+/){2,}(?:site|dist)-packages)\b"
)
_PYTHON = re.compile(r"(?<![\w.*})/-])(?:/[\w.+-]+)+/bin/python(?:3(?:\.\d+)?)?(?![\w.-])")
_LARGEST_HELPER = 2 << 20
_USUAL_LOCATIONS = (
    Path("/usr/local/lib/python3.12/dist-packages"),
    Path("/usr/local/lib/python3.12/site-packages"),
    Path("/opt/venv/lib/python3.12/site-packages"),
)


@dataclass(frozen=True)
class Script:
    path: Path
    is_mod: bool
    """A mod is a whole folder with a `run.sh`, which launchers run from within."""

    @property
    def folder(self) -> Path:
        return self.path.parent

    @property
    def name(self) -> str:
        return f"{self.folder.name}/{self.path.name}" if self.is_mod else self.path.name

    @cached_property
    def text(self) -> str:
        return self.path.read_text(encoding="utf-8-sig", errors="replace")

    @cached_property
    def interpreter(self) -> list[str]:
        """Any Python becomes the one whose site-packages is the scratch copy."""
        if not self.text.startswith("#!"):
            is_python = self.path.suffix == ".py" or (self.path.suffix != ".sh" and self._imports)
            return ["python3" if is_python else "bash"]
        shebang = self.text.partition("\n")[0][2:]
        if re.search(r"python|\buv run\b", shebang):
            return ["python3"]
        return shebang.split() or ["bash"]

    @property
    def is_python(self) -> bool:
        return self.interpreter == ["python3"]

    @cached_property
    def parts(self) -> dict[str, str]:
        """The text of the script and of the files that go with it, by relative path."""
        if self.is_mod:
            texts = {name: _text(self.folder / name) for name in files(self.folder)}
            return {name: text for name, text in texts.items() if text}
        found = {self.path.name: self.text}
        beside = sorted(path for path in self.folder.iterdir() if path.is_file())
        unread = [self.text]
        while unread:
            text = unread.pop()
            for path in beside:
                if path.name not in found and _refers_to(text, path):
                    found[path.name] = _text(path)
                    unread.append(found[path.name])
        return found

    def mentions(self, word: str) -> bool:
        return any(word in text for text in self.parts.values())

    @cached_property
    def locations(self) -> list[Path]:
        """The site-packages folders that it names."""
        texts = [self.text, *self.parts.values()]
        named = (Path("/", found) for text in texts for found in LOCATION.findall(text))
        return list(dict.fromkeys(path for path in named if ".." not in path.parts))

    @property
    def pythons(self) -> set[Path]:
        """The interpreters that it names by their path."""
        return {Path(found) for text in self.parts.values() for found in _PYTHON.findall(text)}

    @property
    def description(self) -> str:
        """A mod's README, or else the docstring or the opening comment."""
        if self.is_mod and (readme := self.parts.get("README.md")):
            return readme.strip()
        if self.is_python and self._syntax:
            return ast.get_docstring(self._syntax) or self._opening_comment()
        return self._opening_comment()

    def _opening_comment(self) -> str:
        lines = [
            line
            for line in self.text.splitlines()
            if not re.match(r"#!|set [-+]|# *(SPDX|shellcheck|-\*-)", line)
        ]
        opening = "\n".join(lines).lstrip().splitlines()
        comment = takewhile(lambda line: line.startswith("#"), opening)
        return "\n".join(re.sub(r"^#+ ?", "", line) for line in comment).strip()

    @cached_property
    def _syntax(self) -> ast.Module | None:
        return parse(self.text)

    @property
    def _imports(self) -> bool:
        body = self._syntax.body if self._syntax else []
        return any(isinstance(node, ast.Import | ast.ImportFrom) for node in body)


def _refers_to(text: str, path: Path) -> bool:
    if path.name in text or f"*{path.suffix or path.name}" in text:
        return True
    imported = rf"\b(import|from) +{re.escape(path.stem)}\b"
    return path.suffix == ".py" and bool(re.search(imported, text))


def _text(path: Path) -> str:
    if path.stat().st_size > _LARGEST_HELPER:
        return ""
    return as_text(path.read_bytes()) or ""


class Folder(Enum):
    """A folder whose path depends on the run."""

    SITE_PACKAGES = auto()
    PACKAGE = auto()
    SCRIPT_FOLDER = auto()
    EMPTY_FOLDER = auto()


@dataclass(frozen=True)
class Layout:
    locations: tuple[Path, ...]
    """Where the scratch site-packages appears. The first is the one that the script is told."""
    cwd: Folder
    vllm_root: Folder
    """What VLLM_ROOT names."""


def layouts(script: Script, original: Path, extra: Sequence[Path], python: str) -> Iterator[Layout]:
    """The guesses, likeliest first."""
    system_python = sorted(Path("/usr/local/lib").glob("python3.*/dist-packages"))
    kinds = ("dist-packages", "site-packages") if script.mentions("version_info") else ()
    computed = [Path("/usr/local/lib", python, kind) for kind in kinds]
    named = (*extra, *script.locations)
    locations = tuple(
        dict.fromkeys((*named, *_USUAL_LOCATIONS, *system_python, *computed, original))
    )
    folders = [Folder.SITE_PACKAGES, Folder.SCRIPT_FOLDER]
    if script.is_mod or (not script.is_python and len(script.parts) > 1):
        folders.reverse()
    if (original / "vllm").is_dir() and not named:
        folders.append(Folder.PACKAGE)
    roots = (
        [Folder.PACKAGE, Folder.SITE_PACKAGES] if script.mentions("VLLM_ROOT") else [Folder.PACKAGE]
    )
    for cwd, vllm_root in product(folders, roots):
        yield Layout(locations, cwd, vllm_root)


def may_visit_twice(script: Script) -> bool:
    """One that patches every site-packages it finds would patch the scratch copy repeatedly."""
    searches = ("*-packages", "python*", "python3*", "python3.*", "find /")
    both_kinds = script.mentions("site-packages") and script.mentions("dist-packages")
    return len(script.locations) > 1 or both_kinds or any(map(script.mentions, searches))
