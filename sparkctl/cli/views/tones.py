from sparkctl.deploy.results import Outcome
from sparkctl.report.wording import TONES, Tone

TONE_STYLES: dict[Tone, str] = {
    "good": "green",
    "change": "cyan",
    "warn": "yellow",
    "bad": "red",
    "idle": "dim",
}


def outcome_style(outcome: Outcome) -> str:
    return TONE_STYLES[TONES[outcome]]
