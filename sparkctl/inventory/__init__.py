"""Ansible's files and patterns in, typed hosts out."""

from sparkctl.inventory.host import Host
from sparkctl.inventory.inventory import Inventory, is_host_list, load_inventory
from sparkctl.inventory.target import Target

__all__ = ["Host", "Inventory", "Target", "is_host_list", "load_inventory"]
