"""Writes a play as a recipe of eugr/spark-vllm-docker, for those who have no sparkctl."""

import re
import shlex
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import yaml

from sparkctl.agent.redaction import is_secret
from sparkctl.errors import BadInput, Refused
from sparkctl.importer.diffs import EXPORT_MARK
from sparkctl.importer.exporting import write_mod
from sparkctl.importer.folders import replacing
from sparkctl.patching import Composition
from sparkctl.project.arguments import values_of
from sparkctl.project.playbook import Play

_LOOKUP = re.compile(r"""\{\{\s*lookup\(\s*['"]env['"]\s*,\s*['"](\w+)['"]\s*\)\s*\}\}""")
# The launcher's own options change these, by these names.
_DEFAULTS = {
    "host": "host",
    "port": "port",
    "tensor-parallel-size": "tensor_parallel",
    "gpu-memory-utilization": "gpu_memory_utilization",
    "max-model-len": "max_model_len",
}


class _Dumper(yaml.SafeDumper):
    def represent_str(self, data: str) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", data, "|" if "\n" in data else None)


_Dumper.add_representer(str, _Dumper.represent_str)


def write_recipe(
    play: Play, name: str, patches: Composition | None, project: Path, folder: Path, python: str
) -> list[str]:
    """Makes `folder`, with recipes/NAME.yaml and its mods. Returns the options that it needs."""
    if not play.model:
        raise BadInput("a recipe needs a model, and the play has no `model`")
    needed: set[str] = set()
    args = {"host": ("--host", "127.0.0.1"), "port": ("--port", "8000"), **play.args}
    defaults = {key: values_of(args[flag])[-1] for flag, key in _DEFAULTS.items() if flag in args}
    lines = [f"vllm serve {_word('model', play.model, needed)}"]
    for flag, words in args.items():
        if flag in _DEFAULTS:
            lines.append(f"--{flag} {{{_DEFAULTS[flag]}}}")
        else:
            quoted = (_word("" if word.startswith("--") else flag, word, needed) for word in words)
            lines.append(" ".join(quoted))
    mods = [f"mods/{name}-setup"] * bool(play.packages or play.files) + [f"mods/{name}"] * bool(
        patches
    )
    recipe = {
        "recipe_version": "1",
        "name": name,
        "model": play.model,
        "container": play.image or "vllm-node",
        "mods": mods,
        "defaults": defaults,
        "env": {key: _in_double_quotes(key, value, needed) for key, value in play.env.items()},
        "command": " \\\n  ".join(lines) + "\n",
    }
    text = yaml.dump(recipe, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=sys.maxsize)
    _check_replaceable(folder)
    try:
        with replacing(folder.resolve()) as new:
            (new / "recipes").mkdir()
            (new / "recipes" / f"{name}.yaml").write_text(f"{EXPORT_MARK}\n{text}", "utf-8")
            if play.packages or play.files:
                _write_setup(play, project, new / mods[0], python)
            if patches:
                write_mod(patches, new / mods[-1], python)
    except OSError as error:
        raise BadInput(f"{folder} can't be written: {error.filename}: {error.strerror}") from None
    return [*(f"-e {it}=..." for it in sorted(needed)), *(f"-v {it}" for it in play.mounts)]


def _check_replaceable(folder: Path) -> None:
    recipes = [path.read_bytes() for path in folder.glob("recipes/*.yaml")]
    is_export = len(recipes) == 1 and recipes[0].startswith(EXPORT_MARK.encode())
    entries = {path.name for path in folder.glob("*")}
    if folder.is_file() or (entries and not (is_export and entries <= {"recipes", "mods"})):
        raise BadInput(f"{folder} holds other files", "Name a new folder with --output.")


def _word(label: str, text: str, needed: set[str]) -> str:
    """The launcher fills the command in with str.format, and then a shell reads it."""
    is_hidden = "{{" in text or is_secret(label, text)
    quoted = f'"{_in_double_quotes(label, text, needed)}"' if is_hidden else shlex.quote(text)
    return quoted.replace("{", "{{").replace("}", "}}")


def _in_double_quotes(label: str, text: str, needed: set[str]) -> str:
    """A secret becomes a variable that whoever runs the recipe must give."""
    literal = _LOOKUP.sub("", text)
    if re.search(r"\{\{\s*lookup\(", literal) or (literal == text != "" and is_secret(label, text)):
        hint = "Write it as \"{{ lookup('env', 'NAME') }}\"."
        raise Refused(
            f"the play's {label or 'args'} holds a secret, which a recipe would give away", hint
        )
    needed.update(_LOOKUP.findall(text))
    return _LOOKUP.sub(r"${\1}", re.sub(r'[\\"$`]', r"\\\g<0>", text))


def _write_setup(play: Play, project: Path, mod: Path, python: str) -> None:
    mod.mkdir(parents=True)
    lines = ["#!/bin/sh", "set -e", 'cd "$(dirname "$0")"']
    if play.packages:
        lines.append(shlex.join([python, "-m", "pip", "install", *_packages(play, project, mod)]))
    for name in play.files:
        source, copy = project / name, mod / "files" / name
        if not copy.resolve().is_relative_to(mod.resolve() / "files"):
            raise BadInput(f"the play has the file {name}, which is not a path inside the project")
        copy.parent.mkdir(parents=True, exist_ok=True)
        if source.is_dir():
            shutil.copytree(source, copy, dirs_exist_ok=True)
        else:
            shutil.copy(source, copy)
    lines += ['cp -R files/. "$WORKSPACE_DIR"'] * bool(play.files)
    (mod / "run.sh").write_text("\n".join(lines) + "\n", encoding="utf-8")
    (mod / "run.sh").chmod(0o755)


def _packages(play: Play, project: Path, mod: Path) -> Iterator[str]:
    for line in play.packages:
        if is_secret("packages", line):
            raise Refused("one of the play's packages has a secret in its URL")
        if line.endswith(".whl") and (project / line).is_file():
            yield f"./{Path(shutil.copy(project / line, mod)).name}"
        else:
            yield from shlex.split(line) if line.startswith("--") else [line]
