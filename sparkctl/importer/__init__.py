"""Turns scripts, diffs and edited trees into patch sets; exports and ports them."""
