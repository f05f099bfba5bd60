import shlex

import pytest

from sparkctl.doctor import diagnose
from sparkctl.inventory import load_inventory
from tests.support.vllm import serving

pytestmark = [pytest.mark.vllm, pytest.mark.timeout(900)]


def test_doctor_describes_a_real_server_once(make_vllm_host, tmp_path):
    host = make_vllm_host()
    inventory = load_inventory(["box,"], tmp_path, ["ansible_connection=local"])
    with serving(host):
        [report] = diagnose([inventory.target(inventory.hosts["box"])])
    [found] = [each.variables for each in report.servers if f"{host.url}:" in each.summary]
    service = found["vllm_service"]
    assert found["vllm_python"] == str(host.python)
    assert (service["kind"], service["cwd"]) == ("process", str(host.folder))
    assert shlex.split(service["command"])[-len(host.argv) + 1 :] == list(map(str, host.argv[1:]))
    assert service["env"]["VLLM_TARGET_DEVICE"] == "cpu"
