"""A plain rollout pays for no module that it does not use."""

import subprocess
import sys

UNUSED = {
    *("configparser", "jinja2", "packaging.specifiers"),
    *("sparkctl.patching.directory", "sparkctl.patching.wheels"),
}


def test_what_few_commands_need_loads_on_first_use():
    program = "import sys, sparkctl.inventory, sparkctl.patching; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert "sparkctl.patching.composition" in loaded
    assert not UNUSED & loaded
