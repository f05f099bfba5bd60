from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sparkctl.cli import completion, options
from sparkctl.cli.output import is_terminal, print_json, say, warn, write
from sparkctl.cli.patchset import against
from sparkctl.cli.views.patchsets import outcomes_json
from sparkctl.errors import BadInput
from sparkctl.text import counted

if TYPE_CHECKING:
    from sparkctl.patching import Composition


class Format(str, Enum):
    MOD = "mod"
    DOCKERFILE = "dockerfile"
    DIFF = "diff"


Form = Annotated[
    Format,
    typer.Option("--format", help="A mod folder; that and lines for a Dockerfile; or one diff."),
]
Output = Annotated[
    Path | None,
    typer.Option(
        "--output",
        "-o",
        metavar="PATH",
        help="The mod folder (mods/sparkctl by default), or the diff (standard output).",
    ),
]
PlayName = Annotated[
    str | None,
    typer.Option("--play", metavar="PLAY", help="One of several plays: its name, hosts or number."),
]
Names = Annotated[
    list[str] | None,
    typer.Option(
        "--patchset",
        metavar="NAME_OR_DIR",
        help="In place of a playbook; repeatable.",
        autocompletion=completion.patchsets,
    ),
]
Python = Annotated[
    str, typer.Option("--python", metavar="PROGRAM", help="What run.sh calls: vLLM's interpreter.")
]

_DEFAULT_MOD = Path("mods", "sparkctl")


def export(
    playbook: options.Playbook = None,
    root: against.Root = None,
    vllm: against.Version = None,
    host: against.Host = None,
    inventory: options.Inventory = None,
    form: Form = Format.MOD,
    output: Output = None,
    play: PlayName = None,
    patchsets: Names = None,
    python: Python = "python3",
    as_json: options.Json = False,
) -> None:
    """Write a release as a mod folder, Dockerfile lines or a diff."""
    from sparkctl.importer.releases import chosen_recipe, release_for
    from sparkctl.patching import env_warnings
    from sparkctl.project.selection import Selection

    if patchsets and (playbook or play):
        raise BadInput("--patchset takes the place of a playbook and its --play")
    selection = Selection(playbook=playbook, hosts=host, inventory=inventory or ())
    recipe = chosen_recipe(selection, play, patchsets or ())
    with against.chosen_base(root, vllm, selection, with_sources=False) as base:
        release = release_for(recipe, base)
    written, text = _export(release, form, output, python)
    for warning in env_warnings(recipe.env):
        warn(warning)
    if as_json:
        print_json(_document(release, written, text))
        return
    for outcome in release.outcomes:
        if outcome.state != "applies":
            say(f"left out {outcome.name} ({outcome.state}): {outcome.detail}", stderr=True)
    if written:
        files = counted(len(release.files), "file")
        say(f"Wrote {written}: release {release.id}, {files} of {base.label}", stderr=bool(text))
    _print_exactly(text)


def _export(
    release: "Composition", form: Format, output: Path | None, python: str
) -> tuple[Path | None, bytes]:
    """What was written, and the text that is left to print."""
    from sparkctl.importer import exporting

    if form is not Format.DIFF:
        folder = output or _DEFAULT_MOD
        lines = exporting.dockerfile_lines(release, folder) if form is Format.DOCKERFILE else ""
        exporting.write_mod(release, folder, python)
        return folder, lines.encode()
    if output is None or output == Path("-"):
        return None, exporting.as_diff(release)
    exporting.write_diff(release, output)
    return output, b""


def _document(release: "Composition", written: Path | None, text: bytes) -> dict[str, object]:
    return {
        "release": release.id,
        "patchsets": outcomes_json(release.outcomes),
        "files": list(release.files),
        "output": str(written.resolve()) if written else None,
        "text": text.decode(errors="surrogateescape"),
    }


def _print_exactly(text: bytes) -> None:
    """Byte for byte, unless a terminal would act on them."""
    if not is_terminal():
        write(text)
    elif text:
        say(text.decode(errors="replace").removesuffix("\n"))
