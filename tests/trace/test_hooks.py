import pytest

from sparkctl.errors import Refused
from sparkctl.patching import DirectoryTree, find_patchset
from sparkctl.trace.tracing import require_hooks
from tests.support.needs import CHECKOUT
from tests.support.wheels import official_tree

TRACER = find_patchset("cache-trace", CHECKOUT)


@pytest.mark.wheels
@pytest.mark.parametrize("version", ["0.27.1", "0.29.0", "0.35.0"])
def test_these_have_every_hook(version):
    assert require_hooks(TRACER, DirectoryTree(official_tree(version))) is None


@pytest.mark.wheels
@pytest.mark.parametrize("version", ["0.20.2", "0.24.0"])
def test_older_versions_are_told_which_they_lack(version):
    with pytest.raises(Refused) as refusal:
        require_hooks(TRACER, DirectoryTree(official_tree(version)))
    first, *hooks = refusal.value.message.splitlines()
    assert first.startswith(f"vLLM {version} on this host lacks hooks")
    assert len(hooks) == 2
    assert all("kv_cache_coordinator.py: " in h and "find_longest_cache_hit(" in h for h in hooks)


def test_a_build_that_lacks_one_is_not_restarted(lab):
    box = lab.add()
    lab.serve()
    tree, pid = box.tree(), box.pid()
    ended = lab.run("trace", "--hosts", "box1", "--save", "trace.json", expect=1)
    assert ended.stderr.startswith("trace restarts the server twice")
    assert "kv_cache_manager.py: self.coordinator.cache_blocks(request," in ended.stdout
    assert "def get_computed_blocks" not in ended.stdout
    assert (box.tree(), box.pid()) == (tree, pid)
    assert not (lab.project / "trace.json").exists()
