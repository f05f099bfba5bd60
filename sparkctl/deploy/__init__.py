"""Takes hosts from one release to another, and back."""
