import os
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).resolve().parents[2]


def need(present, reason):
    """Skip for want of a real part, except in CI, where that must not pass unseen."""
    if present:
        return
    if os.environ.get("CI") == "true":
        pytest.fail(reason)
    pytest.skip(reason)


def reference_material(*parts):
    """A path in the reference folder beside the checkout, which is no part of the project."""
    path = CHECKOUT.parent.joinpath("shared", *parts)
    need(path.exists(), f"the reference material {'/'.join(parts)} is not beside this checkout")
    return path
