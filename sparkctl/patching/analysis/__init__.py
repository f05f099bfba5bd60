"""Static analysis of a composed release. It reports only what the patch sets introduced."""
