"""Roll patches and kernels out to vLLM hosts, prove that they work, or roll back."""

__version__ = "0.1.0"
