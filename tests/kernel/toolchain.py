"""Triton and pytest for vLLM's interpreter, which has torch and neither of those."""

import os
import subprocess
import sys

from sparkctl.sandbox.steps import Silent, cached_folder, run_step, without_python_settings
from tests.support.needs import CHECKOUT

OLDEST_TRITON = "3.6.0"
NEWEST_TRITON = "3.9.0" if sys.version_info >= (3, 11) else "3.8.0"


def with_triton(python, version):
    """A folder to put on that interpreter's path."""
    tag = subprocess.check_output([python, "-V"], text=True).split()[1]

    def fill(folder):
        pip = [sys.executable, "-m", "pip", "--python", python, "install", "--target", folder]
        run_step(f"Installing Triton {version}", [*pip, f"triton=={version}", "pytest"], Silent())

    return cached_folder(f"triton-{version}-{tag}", fill, Silent())


def run_suite(python, triton, *arguments, **env):
    """Runs tests of the suite folder. Returns pytest's closing line, such as `3 passed`."""
    suite = CHECKOUT / "tests" / "kernel" / "suite"
    done = subprocess.run(
        [python, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--confcutdir=.", *arguments],
        cwd=suite,
        env={
            **without_python_settings(os.environ),
            "PYTHONPATH": str(with_triton(python, triton)),
            "OMP_NUM_THREADS": "1",
            **env,
        },
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr[-2000:]
    return done.stdout.splitlines()[-1]
