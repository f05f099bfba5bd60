from typing import Any

from sparkctl.api import Answers, Failure
from sparkctl.cli.output import say


def show_failures(answers: Answers[Any]) -> None:
    for host, answer in answers.hosts.items():
        if isinstance(answer, Failure):
            say(f"{host}: error: {answer.error}", "red", stderr=True)
            if answer.hint:
                say(answer.hint, stderr=True)
