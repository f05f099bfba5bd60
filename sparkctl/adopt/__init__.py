"""Writes a play from what a user already has: a recipe, a Compose file or a running server."""
