# These need torch, so the tests beside this file run them under vLLM's interpreter.
collect_ignore = ["suite"]
