import time


def eventually(look, timeout=30):
    """The first true thing that `look` returns."""
    deadline = time.monotonic() + timeout
    while not (seen := look()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return seen
