from sparkctl.cli import options
from sparkctl.cli.output import print_json, say
from sparkctl.cli.patchset.apply import Root
from sparkctl.text import counted


def revert(root: Root, overwrite: options.Overwrite = False, as_json: options.Json = False) -> None:
    """Restore the files that `patchset apply` changed."""
    from sparkctl.rollout import local

    changed = local.revert(root, overwrite=overwrite)
    if as_json:
        print_json(vars(changed))
        return
    say(f"Restored {counted(len(changed.files), 'file')}." if changed.files else "No change.")
    if changed.copies:
        say(f"Copies of the files changed by hand are in {changed.copies}", "yellow")
