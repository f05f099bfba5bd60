"""The venvs and images that sparkctl makes for a server, beside the one that serves."""
