import signal

pytest_plugins = [
    "tests.support.guest",
    "tests.support.lab",
    "tests.support.scheduling",
    "tests.support.sshd",
    "tests.support.vllm",
]


def pytest_configure():
    """Children inherit an ignored signal: SIGINT in a background job, and SIGHUP under nohup."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
        signal.signal(signal.SIGHUP, lambda *_: None)  # A handler is not inherited.
