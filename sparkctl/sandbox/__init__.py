"""A local fleet of real vLLM servers on the CPU, for people with no Spark at hand."""
