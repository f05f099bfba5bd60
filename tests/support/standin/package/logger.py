import os
import sys
import time
import traceback

process_name = "APIServer"


def log(text, level="INFO"):
    prefix = f"\x1b[0;36m({process_name} pid={os.getpid()})\x1b[0;0m"
    stamp = f"{level} {time.strftime('%m-%d %H:%M:%S')} [standin.py:1]"
    sys.stdout.write("".join(f"{prefix} {stamp} {line}\n" for line in text.splitlines()))
    sys.stdout.flush()


def log_exception(text):
    log(f"{text}\n{traceback.format_exc()}", "ERROR")
