"""From any kind of source to a patch set's folder."""

import shlex
import stat
import tempfile
import textwrap
import zipfile
from dataclasses import dataclass, field
from pathlib import Path

from sparkctl.documents import parse_yaml, read_text
from sparkctl.errors import BadInput, Refused
from sparkctl.importer import github
from sparkctl.importer.base import Base
from sparkctl.importer.capture import Capture, FileChange, check_size, listed
from sparkctl.importer.confirm import confirm_patterns
from sparkctl.importer.diffs import apply_diff, is_diff
from sparkctl.importer.draft import draft, prove, to_yaml
from sparkctl.importer.edited import compare
from sparkctl.importer.exporting import mod_of_dockerfile
from sparkctl.importer.folders import replacing
from sparkctl.importer.scripts.record import record
from sparkctl.importer.scripts.runner import RunOptions
from sparkctl.importer.scripts.script import Script
from sparkctl.patching import load_patchset
from sparkctl.patching.diff_reader import as_written
from sparkctl.patching.fields import check_name
from sparkctl.patching.manifest import MANIFEST

_MAX_SUMMARY_LENGTH = 160
_DATA_SUFFIXES = (".yaml", ".yml", ".json")
_RECIPE_KEYS = {"recipe_version", "model", "container", "command", "mods", "services"}
_OFFER = (
    "# The patch adds these log lines. Uncomment those that every start will print: a rollout\n"
    "# then fails without them.\n"
)


@dataclass(frozen=True, kw_only=True)
class Request:
    source: Path | github.Reference
    name: str
    project: Path
    run: RunOptions = field(default_factory=RunOptions)
    directory: str | None = None
    """The folder in site-packages that a diff's paths start from."""
    confirm: bool = False
    """Require the log lines that the patch adds, and don't only offer them."""
    force: bool = False

    @property
    def folder(self) -> Path:
        return self.project / "patchsets" / self.name

    def check(self) -> None:
        """All that can be told without fetching a wheel or contacting a host."""
        if isinstance(self.source, Path):
            _check_path(self.source)
        try:
            check_name(self.name)
        except ValueError as error:
            raise BadInput(str(error)) from None
        if self.folder.exists() and not self.force:
            raise BadInput(f"{self.folder} exists already", "Choose another name, or pass --force.")
        if isinstance(self.source, Path):
            if self.source.resolve().is_relative_to(self.folder.resolve()):
                raise BadInput(f"{self.source} is inside {self.folder}, which would be replaced")
        elif self.run.arguments:
            raise BadInput(f"{self.source} is not a script, so it takes no arguments")


@dataclass(frozen=True)
class Imported:
    folder: Path
    changes: list[FileChange]
    confirm: list[str]
    notes: list[str]
    warnings: list[str]
    output: str


def import_patchset(request: Request, base: Base) -> Imported:
    request.check()
    capture = capture_source(request, base)
    if not capture.changes:
        remarks = [*capture.notes, *capture.warnings]
        raise Refused("\n".join([f"{request.source} changes nothing in {base.label}", *remarks]))
    return write_patchset(request, capture, base)


def capture_source(request: Request, base: Base) -> Capture:
    if isinstance(request.source, github.Reference):
        fetched = github.download(request.source)
        capture = apply_diff(fetched.diff, str(request.source), base, request.directory)
        capture.source, capture.description = fetched.source, fetched.description
        capture.notes += [f"pinned to commit {fetched.source.commit}", *fetched.notes]
        return capture
    try:
        return _capture(request.source.resolve(), request, base)
    except OSError as error:
        raise Refused(f"{request.source} can't be imported: {error}") from None


def write_patchset(request: Request, capture: Capture, base: Base) -> Imported:
    try:
        patterns = confirm_patterns(capture.changes)
        with replacing(request.folder) as folder:
            _write(folder, request, capture, patterns, base)
            composition = prove(load_patchset(folder), capture.changes, base)
    except OSError as error:
        raise Refused(f"{request.source} can't be imported: {error}") from None
    if composition.off_record:
        altered = listed(composition.off_record)
        capture.notes.append(f"taken as the base, though not as their wheel has them: {altered}")
    capture.notes += composition.outcomes[0].detail.split("; ")[1:]
    changes = sorted(capture.changes, key=lambda change: (change.old is None, change.path))
    return Imported(
        request.folder, changes, patterns, capture.notes, capture.warnings, capture.output
    )


def _check_path(source: Path) -> None:
    """Any other text would be run as a shell script."""
    if source.is_dir():
        return
    if not source.is_file():
        raise BadInput(f"{source} is not a file or a folder")
    check_size(source, source.stat().st_size)
    if source.stem == Path(MANIFEST).stem and source.suffix in _DATA_SUFFIXES:
        raise BadInput(f"{source} is a patch set already", "Copy its folder into patchsets/.")
    if source.suffix.lower() in _DATA_SUFFIXES or _is_recipe(source):
        raise BadInput(
            f"{source} is a recipe or other settings, and not a patch",
            f"To make a playbook of a recipe or a Compose file, with its mods as patch sets, run "
            f"`sparkctl adopt {shlex.quote(str(source))}`.",
        )


def _is_recipe(source: Path) -> bool:
    try:
        document = parse_yaml(read_text(source), source.name)
    except BadInput:
        return False
    return isinstance(document, dict) and not _RECIPE_KEYS.isdisjoint(document)


def _capture(source: Path, request: Request, base: Base) -> Capture:
    if source.suffix == ".zip" and source.is_file():
        with tempfile.TemporaryDirectory(prefix="sparkctl-mod-") as temporary:
            mod = _unzip(source, Path(temporary).resolve() / source.stem)
            return _capture(mod, request, base)
    if exported := mod_of_dockerfile(source):
        return _capture(exported, request, base)
    if script := _as_script(source):
        return record(script, base, request.run)
    if request.run.arguments:
        raise BadInput(f"{request.source} is not a script, so it takes no arguments")
    if source.is_dir():
        return compare(source, base)
    return apply_diff(as_written(source), source.name, base, request.directory)


def _as_script(source: Path) -> Script | None:
    if source.is_dir():
        return Script(source / "run.sh", is_mod=True) if (source / "run.sh").is_file() else None
    if is_diff(source):
        return None
    if b"\0" in source.read_bytes():
        raise BadInput(f"{source} is not a diff, a script or a zipped mod")
    return Script(source, is_mod=False)


def _unzip(archive: Path, folder: Path) -> Path:
    try:
        with zipfile.ZipFile(archive) as opened:
            check_size(f"{archive}, unpacked", sum(each.file_size for each in opened.infolist()))
            for member in opened.infolist():
                path = Path(opened.extract(member, folder))
                if member.external_attr >> 16 & stat.S_IXUSR:  # zipfile drops modes.
                    path.chmod(0o755)
    except (zipfile.BadZipFile, RuntimeError) as error:
        raise BadInput(f"{archive} can't be unpacked: {error}") from None
    for script in (folder / "run.sh", *sorted(folder.glob("*/run.sh"))):
        if script.is_file():
            return script.parent
    raise BadInput(f"{archive} has no run.sh")


def _write(
    folder: Path, request: Request, capture: Capture, patterns: list[str], base: Base
) -> None:
    drafted = draft(capture.changes, "changes.diff", "files")
    drafted.write(folder)
    version = f"vLLM {base.tree.vllm_version}" if base.tree.vllm_version else "an unknown vLLM"
    name = request.source.resolve().name if isinstance(request.source, Path) else request.source
    origin = f"Imported from {name}, against {version}."
    summary = _first_sentence(capture.description) or origin
    manifest = to_yaml({"name": request.name, "version": "1.0.0", "summary": summary})
    if capture.source:
        manifest += to_yaml({"source": capture.source.model_dump()})
    manifest += to_yaml(drafted.entries)
    if patterns:
        confirm = to_yaml({"confirm": patterns})
        manifest += confirm if request.confirm else _OFFER + textwrap.indent(confirm, "# ")
    title = "" if capture.description.startswith("# ") else f"# {request.name}"
    caveats = "\n".join(f"- {warning}" for warning in capture.warnings)
    readme = "\n\n".join(filter(None, [title, capture.description, origin, caveats]))
    (folder / MANIFEST).write_bytes(manifest.encode(errors="replace"))
    (folder / "README.md").write_bytes(f"{readme}\n".encode(errors="replace"))


def _first_sentence(description: str) -> str:
    paragraph = " ".join(description.partition("\n\n")[0].lstrip("# ").split())
    sentence, stop, _ = paragraph.partition(". ")
    return textwrap.shorten(sentence + stop, _MAX_SUMMARY_LENGTH, placeholder=" ...")
