"""`sparkctl patchset` and its subcommands."""

import typer

from sparkctl.cli.patchset import check, export, import_, library, local, port

app = typer.Typer(
    no_args_is_help=True, rich_markup_mode=None, help="Write, check and apply patch sets."
)
app.command("list")(library.list_patchsets)
app.command("new")(library.new)
app.command("check")(check.check)
app.command("apply")(local.apply)
app.command("revert")(local.revert)
app.command("import")(import_.import_)
app.command("export")(export.export)
app.command("port")(port.port)
