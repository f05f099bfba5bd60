"""Imports diffs as people find them: any strip level, and whole pull requests."""
