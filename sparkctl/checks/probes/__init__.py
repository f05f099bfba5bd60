"""The requests behind each check, and the samples that they yield. Nothing here judges."""
