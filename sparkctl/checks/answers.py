"""The part of `output` that a playbook writes: prompts with the answers that they must get."""

import re
from collections.abc import Sequence

from sparkctl.checks.client import Client
from sparkctl.checks.config import ExpectedAnswer
from sparkctl.checks.failures import ProbeFailed
from sparkctl.checks.verdict import one_line


def wrong_answers(client: Client, prompts: Sequence[ExpectedAnswer]) -> list[str]:
    problems: list[str] = []
    for each in prompts:
        asked = one_line(each.prompt, 40)
        try:
            if each.chat:
                answer = client.chat(each.prompt, each.max_tokens).said
            else:
                answer = client.complete([each.prompt], max_tokens=each.max_tokens)[0].said
        except ProbeFailed as failure:
            return [*problems, f"'{asked}' failed: {failure}"]
        if not re.search(each.expect, answer):
            problems.append(f"'{asked}' got '{one_line(answer, 80)}', not '{each.expect}'")
    return problems
