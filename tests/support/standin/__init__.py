"""A quick stand-in for vLLM, whose behaviour comes from the files that patch sets change.

    install = standin.install(tmp_path / "host")      # a virtual environment with `vllm` in it
    command = install.command(port, "--api-key", "k")  # for `vllm_service: {kind: process}`
    standin.write_patchset(project, standin.CACHE)

`package/` is that `vllm`, and needs only the standard library. Elsewhere (a guest, a container),
copy what `build_site_packages` makes and run `python3 -m vllm serve --port N`. Its flags are in
`package/entrypoints/cli/serve.py`, and the variables that it reads in `package/envs.py`.
"""

from tests.support.ports import free_port

from .installs import Install, build_site_packages, install, loaded, serving
from .patchsets import (
    CACHE,
    CRASH,
    FREEZE,
    GARBAGE,
    HALF_CACHE,
    HARMLESS,
    MARKED_FILES,
    ON_REQUEST,
    edit,
    marking,
    write_patchset,
)

__all__ = [
    "CACHE",
    "CRASH",
    "FREEZE",
    "GARBAGE",
    "HALF_CACHE",
    "HARMLESS",
    "MARKED_FILES",
    "ON_REQUEST",
    "Install",
    "build_site_packages",
    "edit",
    "free_port",
    "install",
    "loaded",
    "marking",
    "serving",
    "write_patchset",
]
