from sparkctl.cli import options
from sparkctl.cli.output import print_json
from sparkctl.cli.patchset.local import Root, show_changed


def revert(root: Root, overwrite: options.Overwrite = False, as_json: options.Json = False) -> None:
    """Restore the files that `patchset apply` changed."""
    from sparkctl.commands import local

    changed = local.revert(root, overwrite=overwrite)
    if as_json:
        print_json(vars(changed))
    else:
        show_changed("Restored", changed)
