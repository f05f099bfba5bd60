"""Tells the variables that a server was given from those that any login would have."""

import os
import re
from collections.abc import Mapping
from functools import cache

from .. import procfs
from .launchers import lineage

# These describe a terminal, a session or a shell, and mean nothing once it has ended.
_OF_THE_SESSION = re.compile(
    r"(SSH|SUDO|DBUS|LC|TMUX|TERM|VSCODE|GNOME|VTE|BASH|SYSTEMD|MEMORY_PRESSURE)(_\w+)?"
    r"|LESS(OPEN|CLOSE)?|HIST(SIZE|FILE|FILESIZE|CONTROL)"
    r"|XDG_(SESSION\w+|SEAT|VTNR|RUNTIME_DIR|CURRENT_DESKTOP|MENU_PREFIX|DATA_DIRS|CONFIG_DIRS)"
    r"|_|_CE_\w+|PS[1-4]|(OLD)?PWD|SHLVL|SHELL|USER|LOGNAME|MAIL|HOSTNAME|LANG(UAGE)?|LS_COLORS"
    r"|COLORTERM|LINES|COLUMNS|STY|WINDOW(ID)?|(WAYLAND_)?DISPLAY|XAUTHORITY|MOTD_SHOWN|EDITOR"
    r"|PROMPT_COMMAND|(VIRTUAL_ENV|CONDA)_PROMPT(_MODIFIER)?|INVOCATION_ID|JOURNAL_STREAM"
    r"|MANAGERPID|SPARKCTL_(START_ID|COMMAND|FILES)",
    re.ASCII,
)
# Kept even if a login has them, since a start at boot has no login.
_OF_THE_SERVER = re.compile(
    r"(VLLM|HF|HUGGING|TRANSFORMERS|CUDA|NCCL|GLOO|UCX|OMP|TORCH|PYTORCH|TRITON|FLASHINFER|RAY"
    r"|TIKTOKEN)\w*|LD_LIBRARY_PATH|LD_PRELOAD|PYTHONPATH",
    re.ASCII,
)


def beyond_login(env: Mapping[str, str], python: str) -> dict[str, str]:
    """A start puts the folder of `python` first on the PATH, so that is left out too."""
    env, login = dict(env), _login()
    if "PATH" in env:
        env["PATH"] = env["PATH"].removeprefix(f"{os.path.dirname(python)}:")
    return beyond(
        env, {name: it for name, it in login.items() if not _OF_THE_SERVER.fullmatch(name)}
    )


def beyond(env: Mapping[str, str], given: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in sorted(env.items())
        if name.isidentifier() and given.get(name) != value and not _OF_THE_SESSION.fullmatch(name)
    }


@cache
def _login() -> dict[str, str]:
    """What our own login began with and we still have. A shell's later exports are not in it."""
    ancestors = (each.environment() for each in lineage(procfs.find(os.getpid())))
    first = [os.environ, *(env for env in ancestors if env.get("HOME") == os.environ.get("HOME"))][
        -1
    ]
    return {name: value for name, value in first.items() if os.environ.get(name) == value}
