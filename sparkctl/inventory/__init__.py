"""Ansible's files and patterns in, typed hosts out."""

from sparkctl.inventory.host import Host, Target
from sparkctl.inventory.inventory import (
    Inventory,
    has_own_inventory,
    is_host_list,
    load_inventory,
    readable_names,
)

__all__ = [
    "Host",
    "Inventory",
    "Target",
    "has_own_inventory",
    "is_host_list",
    "load_inventory",
    "readable_names",
]
