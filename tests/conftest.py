pytest_plugins = [
    "tests.support.guest",
    "tests.support.scheduling",
    "tests.support.sshd",
    "tests.support.vllm",
]
