"""What the probes say. Changing any of it makes stored samples incomparable: raise EDITION."""

import math

from sparkctl.checks.client import Client
from sparkctl.checks.failures import ProbeFailed

EDITION = 1

PASSAGE = (
    "The ferry left the harbour a little after seven in the morning, and most of the passengers "
    "went inside to get out of the wind. Water boils at 100 degrees Celsius at sea level, but on "
    "a high mountain it boils at a lower temperature, because the air pressure is lower there. "
    "To find the average of a list of numbers, add them up and divide by how many there are.\n\n"
    "def average(numbers):\n    return sum(numbers) / len(numbers)\n\n"
    "When the ferry reached the island, the passengers came out again, and the wind had dropped.\n"
)

# Each prompt, and what any language model says next.
KNOWN_ANSWERS = {
    "Monday, Tuesday, Wednesday, Thursday,": r"^\s+Friday",
    "red fox, blue whale, green frog; red fox, blue whale, green frog; red fox,": r"^\s+blue",
}
PATTERN = "red fox, blue whale, green frog; " * 4 + "red fox,"
OPENINGS = (
    "The best way to learn a new language is",
    "When the old engineer opened the box, she",
    "There are three reasons why cities grow. First,",
    "My favourite thing about the winter is",
)
QUESTION = "What is the capital of France? Answer with one word."
QUESTION_TOPIC = r"(?i)paris|france|capital"

SECRET = " purple walrus 4729 lantern 8153 meadow"
REMINDER = "The password of the gate is"

# Pairs that mean the same.
PARAPHRASES = (
    "The cat is sleeping on the warm sofa.",
    "A cat sleeps on the warm sofa.",
    "Interest rates rose sharply at central banks last year.",
    "Last year central banks raised interest rates sharply.",
    "Install this compiler before you build your program.",
    "Before you build your program, install this compiler first.",
)


def with_password(characters: int) -> str:
    """The password and then that much other text. `REMINDER` after it asks for the password."""
    filler = (PASSAGE * math.ceil(characters / len(PASSAGE)))[:characters]
    return f"{REMINDER}{SECRET}.\n\n{filler.rpartition(' ')[0]}.\n\n"


def passage_tokens(client: Client) -> list[int]:
    """Ordinary tokens of this model, none of which stands for an image or ends a turn."""
    try:
        return client.tokenize(PASSAGE)
    except ProbeFailed as failure:
        if not failure.unsupported:
            raise
        # Past the control tokens that some vocabularies begin with.
        return list(range(1000, 1000 + len(PASSAGE) // 2))


def vocabulary_of(client: Client) -> list[int]:
    return sorted(set(passage_tokens(client)))
