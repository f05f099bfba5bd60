from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sparkctl.cli import completion, options
from sparkctl.cli.output import print_json, say
from sparkctl.cli.patchset.against import announce_fetch
from sparkctl.cli.patchset.local import ROOT, warn_if_no_vllm
from sparkctl.cli.views.patchsets import (
    outcomes_json,
    show_diff,
    show_matrix,
    show_off_record,
    show_outcomes,
)
from sparkctl.errors import BadInput, Exit

if TYPE_CHECKING:
    from sparkctl.patching import Tree
    from sparkctl.patching.trial import Trial

Names = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="NAME_OR_DIR",
        help="Patch sets to compose in order. With none, every patch set is checked alone.",
        autocompletion=completion.patchsets,
        show_default=False,
    ),
]
Root = Annotated[Path | None, ROOT]
Versions = Annotated[
    str | None,
    typer.Option("--vllm", metavar="V1,V2", help="Official wheels, or `latest`; fetched with pip."),
]
Diff = Annotated[bool, typer.Option("--diff", help="Show the changes too.")]


def check(
    names: Names = None,
    root: Root = None,
    vllm: Versions = None,
    diff: Diff = False,
    as_json: options.Json = False,
) -> None:
    """Say whether patch sets fit an install or official wheels. Changes nothing."""
    from sparkctl.patching.trial import releases_named, try_releases

    if (root is None) == (vllm is None):
        raise BadInput(
            "give either --root SITE_PACKAGES or --vllm VERSIONS",
            "For example: --vllm 0.29.0,0.35.0",
        )
    releases = releases_named(names or [], Path.cwd())
    if root is not None:
        from sparkctl.commands.local import applied_to

        applied = applied_to(root)
        trial = try_releases(releases, applied.pristine, diff=diff, applied=applied.patchsets)
        _report_install(trial, applied.drifted, as_json)
        if trial.refused:
            warn_if_no_vllm(root)
        refused = trial.refused or bool(applied.drifted)
    else:
        trees = _official_trees(vllm or "")
        trials = {name: try_releases(releases, tree, diff=diff) for name, tree in trees.items()}
        _report_versions(trials, as_json)
        refused = any(trial.refused for trial in trials.values())
    if refused:
        raise typer.Exit(Exit.REFUSED)


def _official_trees(listed: str) -> dict[str, "Tree"]:
    from sparkctl.patching import DirectoryTree
    from sparkctl.patching.wheels import wheel_tree, wheel_version

    trees: dict[str, Tree] = {}
    for version in [wheel_version(part.strip()) for part in listed.split(",")]:
        announce_fetch(version)
        trees[version] = DirectoryTree(wheel_tree(version))
    return trees


def _document(trial: "Trial") -> dict[str, object]:
    diff = {} if trial.diff is None else {"diff": trial.diff}
    return {"patchsets": outcomes_json(trial.outcomes), "off_record": trial.off_record, **diff}


def _report_install(trial: "Trial", drifted: Sequence[str], as_json: bool) -> None:
    if as_json:
        print_json({**_document(trial), "drifted": drifted})
        return
    show_outcomes(trial.outcomes)
    show_off_record(trial.off_record)
    for path in drifted:
        say(f"drift: {path} was changed by hand, so `apply` and `revert` need --overwrite", "red")
    if trial.diff:
        show_diff(trial.diff)


def _report_versions(trials: Mapping[str, "Trial"], as_json: bool) -> None:
    if as_json:
        print_json({"versions": {version: _document(trial) for version, trial in trials.items()}})
        return
    show_matrix({version: trial.outcomes for version, trial in trials.items()})
    for version, trial in trials.items():
        if trial.diff:
            say(f"\nOn vLLM {version}:", "bold")
            show_diff(trial.diff)
