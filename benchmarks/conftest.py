"""The fixtures of the benchmarks that pytest runs in the QEMU guest."""

from tests.guest.conftest import deploy
from tests.support.guest import guest

__all__ = ["deploy", "guest"]
