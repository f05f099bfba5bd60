"""Runs a patch script against a scratch copy of site-packages, and judges what it did."""
