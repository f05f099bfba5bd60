"""Takes the place of each tool whose work a patch set can't hold, and records the call."""

import os
import sys
from importlib import metadata

KINDS = {
    "install": "pip pip3 uv conda mamba micromamba apt apt-get dpkg dnf yum apk",
    "download": "curl wget hf huggingface-cli",
    "build": "nvcc cmake make ninja gcc g++ cc c++ cargo",
    "service": "systemctl service docker podman sysctl pkill killall crontab",
}
TOOLS = {tool: kind for kind, tools in KINDS.items() for tool in tools.split()}


def show(names: list[str]) -> int:
    """`pip show` is how many scripts find site-packages."""
    root = os.environ["SPARKCTL_SCRATCH"]
    found = [one for name in names for one in metadata.distributions(name=name, path=[root])]
    for one in found:
        print(f"Name: {one.name}\nVersion: {one.version}\nLocation: {root}")
    return 0 if found else 1


def main(tool: str, arguments: list[str]) -> int:
    words = [word for word in (tool, *arguments) if not word.startswith("-")]
    if words[:2] == ["uv", "pip"]:
        del words[0]
    if words[:2] in (["pip", "show"], ["pip3", "show"]):
        return show(words[2:])
    call = " ".join(" ".join([tool, *arguments]).split())
    with open(os.environ["SPARKCTL_JOURNAL"], "a") as journal:
        journal.write(f"{TOOLS[tool]}\t{call}\n")
    if TOOLS[tool] == "install" and os.environ.get("SPARKCTL_SKIP_INSTALLS"):
        return 0
    print(f"{tool}: not run by sparkctl, which can't capture what it does", file=sys.stderr)
    return 1


if __name__ == "__main__":
    # Under the name pip.py, this file also answers `python3 -m pip`.
    command = ["pip", *sys.argv[1:]] if __file__.endswith("pip.py") else sys.argv[1:]
    sys.exit(main(command[0], command[1:]))
