"""Ansible's files and patterns in, typed hosts out."""
