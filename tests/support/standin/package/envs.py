"""Faults that a launcher or a playbook's `env` can ask for."""

import os

CRASH = bool(os.environ.get("STANDIN_CRASH"))
FREEZE = bool(os.environ.get("STANDIN_FREEZE"))
GARBLE = bool(os.environ.get("STANDIN_GARBLE"))
IGNORE_SIGTERM = bool(os.environ.get("STANDIN_IGNORE_SIGTERM"))
# "none", "half", or "late" for hits from the third identical request on.
CACHE = os.environ.get("STANDIN_CACHE", "")
# Hits come in steps of this many blocks, as on a hybrid model.
BLOCKS_PER_STEP = int(os.environ.get("STANDIN_BLOCKS_PER_STEP", "1"))
START_SECONDS = float(os.environ.get("STANDIN_START_SECONDS", "0"))
TOKEN_SECONDS = float(os.environ.get("STANDIN_TOKEN_SECONDS", "0"))
KV_BLOCKS = int(os.environ.get("STANDIN_KV_BLOCKS", "4096"))
DRAFT_ACCEPTANCE = float(os.environ.get("STANDIN_DRAFT_ACCEPTANCE", "0.75"))
