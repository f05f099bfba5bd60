from contextlib import AbstractContextManager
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
    from sparkctl.importer.base import Base
    from sparkctl.patching import Composition
    from sparkctl.project.playbook import Play


class Format(str, Enum):
    MOD = "mod"
    DOCKERFILE = "dockerfile"
    DIFF = "diff"
    RECIPE = "recipe"


Form = Annotated[
    Format,
    typer.Option("--format", help="A mod folder, that and Dockerfile lines, a diff, or a recipe."),
]
Output = Annotated[
    Path | None,
    typer.Option(
        "--output",
        "-o",
        metavar="PATH",
        help="The folder (mods/sparkctl, or export for a recipe), or the diff (standard output).",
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
    """Write a release as a mod, Dockerfile lines, a diff or a recipe."""
    from sparkctl.importer.releases import chosen_play, release_for
    from sparkctl.patching import env_warnings
    from sparkctl.project.selection import Selection
    from sparkctl.release.patches import Patches

    if patchsets and (playbook or play):
        raise BadInput("--patchset takes the place of a playbook and its --play")
    selection = Selection(playbook=playbook, hosts=host, inventory=inventory or ())
    chosen = chosen_play(selection, play, patchsets or ())
    chosen_base = against.chosen_base(root, vllm, selection, with_sources=False)
    if form is Format.RECIPE:
        _export_recipe(chosen, playbook, chosen_base, output or Path("export"), python, as_json)
        return
    with chosen_base as base:
        release = release_for(Patches.of(chosen, selection.project), base)
    written, text = _export(release, form, output, python)
    for warning in env_warnings(chosen.env):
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


def _export_recipe(
    play: "Play",
    playbook: Path | None,
    chosen_base: "AbstractContextManager[Base]",
    folder: Path,
    python: str,
    as_json: bool,
) -> None:
    from sparkctl.importer.recipe_export import write_recipe
    from sparkctl.importer.releases import release_for
    from sparkctl.release.patches import Patches

    name, release = playbook.stem if playbook else "site", None
    if play.patchsets:
        with chosen_base as base:  # the recipe has an `env` of its own
            release = release_for(Patches.of(play.model_copy(update={"env": {}}), Path()), base)
    needs = write_recipe(play, name, release, Path(), folder, python)
    if play.docker_options:
        warn(f"a recipe can't hold docker_options: {' '.join(play.docker_options)}")
    command = " ".join(["./run-recipe.sh", name, *needs])
    if as_json:
        print_json({"output": str(folder.resolve()), "command": command})
    else:
        say(f"Wrote {folder}/. Copy its folders into spark-vllm-docker, and there run: {command}")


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
