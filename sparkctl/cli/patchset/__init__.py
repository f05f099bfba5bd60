"""`sparkctl patchset`: one file a subcommand."""

import typer

from sparkctl.cli.patchset import check, listing, new

app = typer.Typer(
    no_args_is_help=True, rich_markup_mode=None, help="Write, check and apply patch sets."
)
app.command("list")(listing.list_patchsets)
app.command("new")(new.new)
app.command("check")(check.check)
