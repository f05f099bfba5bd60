pytest_plugins = [
    "tests.support.guest",
    "tests.support.sshd",
    "tests.support.vllm",
]
