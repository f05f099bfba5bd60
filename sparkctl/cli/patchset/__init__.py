"""`sparkctl patchset`: one file a subcommand."""

import typer

from sparkctl.cli.patchset import check, import_, listing, new, port

app = typer.Typer(
    no_args_is_help=True, rich_markup_mode=None, help="Write, check and apply patch sets."
)
app.command("list")(listing.list_patchsets)
app.command("new")(new.new)
app.command("check")(check.check)
app.command("import")(import_.import_)
app.command("port")(port.port)
