"""Finds the YAML and INI examples of the manual, and loads each as sparkctl would.

An example's kind is told from its shape. One that belongs to another program is fenced as
`yaml foreign`.
"""

from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt

from sparkctl.documents import Place, validate
from sparkctl.inventory import load_inventory
from sparkctl.inventory.vault import parse_variables
from sparkctl.patching import Manifest
from sparkctl.project.playbook import Play, Playbook
from tests.support.needs import CHECKOUT

_REST_OF_A_MANIFEST = {"name": "x", "version": "1"}


@dataclass(frozen=True)
class Example:
    place: str
    language: str
    text: str


def all_examples():
    pages = ["*.md", "docs/**/*.md", "patchsets/*/*.md"]
    for page in sorted(path for pattern in pages for path in CHECKOUT.glob(pattern)):
        for token in MarkdownIt().parse(page.read_text(encoding="utf-8")):
            if token.type == "fence" and token.info.strip() in ("yaml", "yml", "ini"):
                place = f"{page.relative_to(CHECKOUT)}:{token.map[0] + 1}"
                yield Example(place, token.info.strip(), token.content)
    for path in sorted([*CHECKOUT.glob("inventory/examples/*"), *CHECKOUT.glob("playbooks/*")]):
        yield Example(str(path.relative_to(CHECKOUT)), path.suffix[1:], path.read_text("utf-8"))


def load_example(example, project):
    """Raises `BadInput` for a faulty one. Gives the kind of schema that covers it, and its data."""
    if example.language == "ini":
        is_config = "[defaults]" in example.text
        _load_hosts(project, {"ansible.cfg" if is_config else "inventory/hosts.ini": example.text})
        return None, None
    data, place = parse_variables(example.text, example.place), Place(example.place)
    if isinstance(data, list):
        validate(data, Playbook, place)
        return "playbook", data
    if any(str(key).startswith(("vllm_", "ansible_", "sparkctl_")) for key in data):
        _load_hosts(project, {"inventory/host_vars/example": example.text})
        return "variables", data
    own_keys = Manifest.model_fields.keys() - Play.model_fields.keys()
    if data.keys() & own_keys or isinstance(data.get("files"), dict):
        changes = {} if data.keys() & {"edits", "diff", "files", "variants"} else {"diff": "x"}
        data = {**_REST_OF_A_MANIFEST, **changes, **data}
        validate(data, Manifest, place)
        return "patchset", data
    if data.keys() & Play.model_fields.keys():
        data = [{"hosts": "all", **data}]
        validate(data, Playbook, place)
        return "playbook", data
    _load_hosts(project, {"inventory/hosts.yml": example.text})
    return "inventory", data


def _load_hosts(project, files):
    for name, text in {"inventory/example": "example", **files}.items():
        project.write(name, text)
    inventory = load_inventory(["inventory"], Path())
    for host in inventory.hosts.values():
        inventory.target(host)
