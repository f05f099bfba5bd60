from sparkctl.report.wording import TONES, Tone
from sparkctl.rollout.reports import Outcome

TONE_STYLES: dict[Tone, str] = {
    "good": "green",
    "change": "cyan",
    "warn": "yellow",
    "bad": "red",
    "idle": "dim",
}


def outcome_style(outcome: Outcome) -> str:
    return TONE_STYLES[TONES[outcome]]
