"""Makes something happen at a chosen step of a run."""

from sparkctl import api


class Died(BaseException):
    pass


def at_step(step, name, act):
    def observe(event):
        if (event.kind, event.tag) == ("step", step) and name in event.hosts:
            act()

    return observe


def fail():
    raise api.SparkctlError("a check failed")


def die():
    raise Died


def outcomes(report):
    return report.exit_code, [each.outcome for each in report.hosts.values()]
