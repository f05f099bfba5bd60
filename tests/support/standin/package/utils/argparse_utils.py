import argparse
import re
import sys


class FlexibleArgumentParser(argparse.ArgumentParser):
    """Takes `--max_model_len` for `--max-model-len`."""

    def parse_args(self, args=None, namespace=None):
        words = sys.argv[1:] if args is None else args
        dashed = [re.sub(r"^--[^=.]+", lambda name: name[0].replace("_", "-"), w) for w in words]
        return super().parse_args(dashed, namespace)
