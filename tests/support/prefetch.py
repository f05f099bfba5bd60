"""Fills the caches of the slow tests side by side, and outside any test's time limit."""

import time
from concurrent.futures import ThreadPoolExecutor

from sparkctl.patching import wheel_tree
from sparkctl.sandbox.models import fetch_model
from sparkctl.sandbox.steps import Silent
from tests.kernel.toolchain import NEWEST_TRITON, OLDEST_TRITON, with_triton
from tests.support.guest import built_image
from tests.support.guest_image import Image
from tests.support.packages import real_vllm_wheels
from tests.support.vllm import find_runtime
from tests.support.wheels import VERSIONS


def vllm_and_models():
    runtime = find_runtime()
    for model in ("hybrid", "smollm2"):
        fetch_model(model, runtime, Silent())
    for version in (OLDEST_TRITON, NEWEST_TRITON):
        with_triton(runtime.python, version)


def official_wheels():
    real_vllm_wheels()
    for version in VERSIONS:
        wheel_tree(version)


def guest_image():
    if obstacle := Image.cached().obstacle():
        raise RuntimeError(obstacle)
    built_image()


def report(job):
    """A failure is only told: the tests that need the part then skip, or fail in CI."""
    name, began = job.__name__.replace("_", " "), time.monotonic()
    try:
        job()
    except Exception as error:
        print(f"{name}: {error}", flush=True)
    else:
        print(f"{name}: ready in {time.monotonic() - began:.0f} s", flush=True)


if __name__ == "__main__":
    with ThreadPoolExecutor() as pool:
        pool.map(report, (vllm_and_models, official_wheels, guest_image))
