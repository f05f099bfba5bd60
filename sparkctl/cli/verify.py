from sparkctl.cli import options
from sparkctl.cli.selecting import selection


def verify(
    playbook: options.Playbook = None,
    hosts: options.Hosts = None,
    inventory: options.Inventory = None,
    extra_vars: options.ExtraVars = None,
    forks: options.Forks = None,
    verbose: options.Verbose = 0,
    as_json: options.Json = False,
) -> None:
    """Hold the files against the playbook and the process against the files; run the checks."""
    from sparkctl import api
    from sparkctl.cli.views.progress import watching
    from sparkctl.cli.views.report import finish

    chosen = selection(playbook, hosts, inventory, extra_vars, forks)
    with watching(verbose, brief=True) as view:
        report = api.verify(chosen, observer=view)
    finish(report, as_json, verbose)
