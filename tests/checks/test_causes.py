import pytest

from sparkctl.checks import root_cause

ENGINE = "\x1b[0;36m(EngineCore pid=12)\x1b[0;0m ERROR 12-25 08:00:00 [core.py:1] "
WORKER = "(Worker_TP1 pid=13) ERROR 12-25 08:00:00 [multiproc_executor.py:1] "
PARENT = "(APIServer pid=11) "
ECHO = PARENT + "RuntimeError: Engine core initialization failed. See root cause above."

CASES = {
    "the engine's, not the parent's": (
        [ENGINE + "EngineCore failed to start.", ENGINE + "AttributeError: no such field", ECHO],
        "AttributeError: no such field",
    ),
    "the worker's, not the engine's": (
        [
            WORKER + "WorkerProc failed to start.",
            WORKER + "torch.OutOfMemoryError: CUDA out of memory",
            ENGINE + "EngineCore failed to start.",
            ENGINE + "Exception: WorkerProc initialization failed due to an exception",
            ECHO,
        ],
        "torch.OutOfMemoryError: CUDA out of memory",
    ),
    "the last of a chain, not the clean-up's": (
        [
            ENGINE + "EngineCore failed to start.",
            ENGINE + "KeyError: 'x'",
            ENGINE + "The above exception was the direct cause of the following exception:",
            ENGINE + "ValueError: unknown backend x",
            ENGINE + "AttributeError: no attribute 'shutdown'",
        ],
        "ValueError: unknown backend x",
    ),
    "a signal, not an old harmless traceback": (
        [
            ENGINE + "ImportError: no triton",
            "Loading weights took 1 s",
            "Illegal instruction",
            ECHO,
        ],
        "Illegal instruction",
    ),
    "an import in the parent": (
        ["Traceback (most recent call last):", '  File "x.py"', "ImportError: no name 'y'"],
        "ImportError: no name 'y'",
    ),
    "what is wrong with a configuration, not only that something is": (
        [
            PARENT + "pydantic_core.ValidationError: 1 validation error for ModelConfig",
            PARENT + "  Value error, max_model_len is too large. [type=value_error, input_value=1]",
            PARENT + "    For further information visit",
        ],
        "pydantic_core.ValidationError: 1 validation error for ModelConfig: "
        "Value error, max_model_len is too large.",
    ),
    "and with which field": (
        [
            "ValidationError: 2 validation errors for CacheConfig",
            "block_size",
            "  Input should be greater than 0 [type=greater_than]",
        ],
        "ValidationError: 2 validation errors for CacheConfig: "
        "block_size: Input should be greater than 0",
    ),
    "a shell's complaint": (["sh: 1: vllm: not found"], "sh: 1: vllm: not found"),
    "a mod folder's refusal": (
        ["[sparkctl] ERROR: x.py is not the planned file", "Error: patch script failed"],
        "x.py is not the planned file",
    ),
    "no log": ([], ""),
}


@pytest.mark.parametrize(("lines", "cause"), CASES.values(), ids=CASES)
def test_root_cause(lines, cause):
    assert root_cause(lines) == cause


def test_a_silent_death_is_not_blamed_on_an_ordinary_line():
    lines = ["ImportError: no triton", "Starting to load model", PARENT + "Loading shard 3"]
    cause = root_cause(lines, "killed by SIGKILL")
    assert cause == "killed by SIGKILL; its last line: Loading shard 3"
