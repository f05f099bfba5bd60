"""Programs that are copied next to a patch script. They use only the standard library."""
