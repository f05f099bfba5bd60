"""Patch sets and trees in a line or two."""

from dataclasses import dataclass, field

from hypothesis import HealthCheck, settings

from sparkctl.patching import PatchSet, compose
from sparkctl.patching.analysis.syntax import OWN_PYTHON

seeded = settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)


def as_bytes(content):
    return content.encode() if isinstance(content, str) else content


@dataclass
class MemoryTree:
    files: dict
    vllm_version: str | None = "0.29.0"
    python_version: tuple = OWN_PYTHON
    reads: list = field(default_factory=list)

    def read(self, paths):
        self.reads.append(paths)
        return {path: as_bytes(self.files.get(path)) for path in paths}

    def recorded(self, paths):
        return {}

    def find_modules(self, names):
        return dict.fromkeys(names)

    def search(self, packages, pattern):
        return [path for path in self.files if path.endswith(".py")]


def edit(find, replace, file="f.txt", **more):
    return {"file": file, "find": find, "replace": replace, **more}


def variant(*edits, diff=None, files=None):
    """A file is its content, or its content and the hashes that it may replace."""
    pairs = {p: f if isinstance(f, tuple) else (f,) for p, f in (files or {}).items()}
    whole = {path: {"content": as_bytes(f[0]), "base": f[1:]} for path, f in pairs.items()}
    return {"edits": edits, "diff": as_bytes(diff), "files": whole}


def patchset(*edits, name="fix", diff=None, files=None, variants=None, **description):
    variants = variants or [variant(*edits, diff=diff, files=files)]
    return PatchSet(name=name, version="1.0.0", variants=variants, **description)


def composed(files, *patchsets, **options):
    return compose(patchsets, MemoryTree(files), **options)


def states(composition):
    return [outcome.state for outcome in composition.outcomes]


def result(files, composition):
    """The whole tree with the release in it."""
    tree = {**{path: as_bytes(content) for path, content in files.items()}, **composition.files}
    return {path: content for path, content in tree.items() if content is not None}


def write_tree(root, files):
    for path, content in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(as_bytes(content))
    return root
