"""Reads cases on stdin and prints what Ansible makes of them: one start-up for them all."""

import json
import sys
from unittest import mock

from ansible.errors import AnsibleError
from ansible.inventory.group import Group
from ansible.inventory.manager import InventoryManager
from ansible.parsing.dataloader import DataLoader
from ansible.plugins.loader import init_plugin_loader
from ansible.vars.manager import VariableManager

WRITTEN = ("a", "b", "c", "ansible_port")
WALK = Group._walk_relationship


class OrderedSet(dict):
    """Ansible walks nested groups through sets, so its order varies by run. This picks one."""

    def __init__(self, items=()):
        super().__init__(dict.fromkeys(items))

    def add(self, item):
        self[item] = None

    def difference_update(self, items):
        for item in items:
            self.pop(item, None)


def walk_in_order(group, *arguments, preserve_ordering=False, **options):
    stand_in = OrderedSet if preserve_ordering else set
    with mock.patch("ansible.inventory.group.set", stand_in, create=True):
        return WALK(group, *arguments, preserve_ordering=preserve_ordering, **options)


def selected(inventory, pattern):
    try:
        return [host.name for host in inventory.get_hosts(pattern)]
    except AnsibleError:
        return None


def answer(case):
    loader = DataLoader()
    loader.set_basedir(f"{case['project']}/playbooks")
    inventory = InventoryManager(loader, case["sources"])
    manager = VariableManager(loader, inventory)
    manager.safe_basedir = True
    hosts = {}
    for name, host in inventory.hosts.items():
        found = manager.get_vars(host=host, include_hostvars=False, stage="all")
        written = {key: found[key] for key in WRITTEN if key in found}
        hosts[name] = {"groups": found["group_names"], "vars": written}
    return {"hosts": hosts, "selected": {p: selected(inventory, p) for p in case["patterns"]}}


if __name__ == "__main__":
    init_plugin_loader()
    Group._walk_relationship = walk_in_order
    print(json.dumps([answer(case) for case in json.load(sys.stdin)]))
