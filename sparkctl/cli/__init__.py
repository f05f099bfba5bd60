"""One file a command: parse arguments, call one function, render the result."""
