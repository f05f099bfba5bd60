import signal

pytest_plugins = [
    "tests.support.guest",
    "tests.support.lab",
    "tests.support.scheduling",
    "tests.support.sshd",
    "tests.support.vllm",
]


def pytest_configure():
    """A shell that runs pytest in the background has Ctrl-C ignored, and children inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
