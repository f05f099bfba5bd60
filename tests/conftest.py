pytest_plugins = [
    "tests.support.guest",
    "tests.support.sshd",
]
