pytest_plugins = [
    "tests.support.guest",
    "tests.support.lab",
    "tests.support.scheduling",
    "tests.support.sshd",
    "tests.support.vllm",
]
