"""`sparkctl patchset`: one file a subcommand."""

import typer

from sparkctl.cli.patchset import apply, check, export, import_, listing, new, port, revert

app = typer.Typer(
    no_args_is_help=True, rich_markup_mode=None, help="Write, check and apply patch sets."
)
app.command("list")(listing.list_patchsets)
app.command("new")(new.new)
app.command("check")(check.check)
app.command("apply")(apply.apply)
app.command("revert")(revert.revert)
app.command("import")(import_.import_)
app.command("export")(export.export)
app.command("port")(port.port)
