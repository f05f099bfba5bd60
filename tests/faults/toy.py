"""The smallest install that can be mixed, and releases that change, add and delete files in it."""

import base64
import hashlib

import yaml

MAIN = """\
import pkgutil, sys, time, vllm
names = [m.name for m in pkgutil.walk_packages(vllm.__path__, "vllm.") if "part" in m.name]
marks = sorted({__import__(name, fromlist=["MARK"]).MARK for name in names})
with open(sys.argv[1], "a") as starts:
    print("+".join(marks), file=starts)
time.sleep(1e6)
"""
"""Notes the marks that each start has loaded: one, unless its tree or its bytecode is mixed."""

_DELETION = """\
--- a/vllm/part_doomed.py
+++ /dev/null
@@ -1 +0,0 @@
-MARK = "stock"
"""


def build(site, parts=2, version="0.29.0"):
    files = {
        "vllm/__init__.py": "",
        "vllm/__main__.py": MAIN,
        "vllm/part_doomed.py": 'MARK = "stock"\n',
        **{f"vllm/part_{number}.py": 'MARK = "stock"\n' for number in range(parts)},
    }
    record = "".join(f"{path},sha256={_hash(text)},{len(text)}\n" for path, text in files.items())
    files[f"vllm-{version}.dist-info/METADATA"] = f"Name: vllm\nVersion: {version}\n"
    files[f"vllm-{version}.dist-info/RECORD"] = record
    for path, text in files.items():
        (site / path).parent.mkdir(parents=True, exist_ok=True)
        (site / path).unlink(missing_ok=True)
        (site / path).write_text(text)
    (site / "vllm/part_0.py").chmod(0o755)
    (site / "vllm/part_doomed.py").chmod(0o640)
    return site


def want(project, mark, parts=2, confirm=(), **play):
    """Write the playbook. Marks of five letters keep the files' sizes, as stale bytecode needs."""
    play = {"hosts": "all", "patchsets": [], "checks": False, "serial": 0, **play}
    if mark != "stock":
        play["patchsets"] = ["marks"]
        _write_patchset(project / "patchsets/marks", mark, parts, confirm)
    (project / "playbooks").mkdir(exist_ok=True)
    (project / "playbooks/site.yml").write_text(yaml.safe_dump([play]))


def _write_patchset(folder, mark, parts, confirm):
    folder.mkdir(parents=True, exist_ok=True)
    edit = {"find": '"stock"', "replace": f'"{mark}"'}
    manifest = {
        "name": "marks",
        "version": "1.0.0",
        "summary": "Marks every part.",
        "edits": [{"file": f"vllm/part_{number}.py", **edit} for number in range(parts)],
        "confirm": [*confirm],
        "diff": "deletion.diff",
        "files": {f"vllm/part_{mark}/__init__.py": "added.py"},
    }
    (folder / "patchset.yaml").write_text(yaml.safe_dump(manifest))
    (folder / "deletion.diff").write_text(_DELETION)
    (folder / "added.py").write_text(f'MARK = "{mark}"\n')


def _hash(text):
    return base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).rstrip(b"=").decode()
