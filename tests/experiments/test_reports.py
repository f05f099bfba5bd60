"""A comparison as a page in a real browser, as Markdown, and as a playbook."""

import html
import json
import re
import shutil
import subprocess
from dataclasses import replace

import pytest
import yaml

from sparkctl import api
from sparkctl.checks import Figure
from sparkctl.deploy.results import Candidate, Reference
from sparkctl.release.keys import Difference
from tests.support.needs import need

HOSTILE = "env.A=<img src=x>|*`"
# The page allows no script of its own, so one beside it looks at what the browser has laid out.
_INSPECTOR = """<body><iframe src="page.html" width="1100" height="900"></iframe><script>
onload = () => {
  const page = frames[0].document, rows = {};
  for (const plot of page.querySelectorAll(".plot")) {
    const whole = plot.getBoundingClientRect(), share = x => (x - whole.left) / whole.width;
    const box = name => plot.querySelector(name).getBoundingClientRect();
    const line = box(".interval"), dot = box(".point"), middle = (dot.left + dot.right) / 2;
    rows[plot.ariaLabel.split(":")[0]] = [line.left, middle, line.right].map(share);
  }
  const overflow = page.documentElement.scrollWidth - page.documentElement.clientWidth;
  const seen = {rows, overflow, images: page.images.length, text: page.body.innerText};
  document.body.textContent = JSON.stringify(seen);
};
</script>"""


def figure(name, low, change, high):
    return Figure(name, "tokens/s", 40, 40 * (1 + change), change, low, high, True)


@pytest.fixture
def report(tmp_path):
    best = Candidate(
        verdict="better",
        summary="decode rate +15% (+10% to +20%)",
        host="spark",
        release="bbbb",
        differences={"args.max-num-seqs": Difference("4", "8")},
        figures=[figure("decode rate", 0.1, 0.15, 0.2), figure("throughput", -0.1, -0.05, 0)],
        gains=["decode rate"],
        starts=1,
        playbook=str(tmp_path / "site.yml"),
        settings={"args.max-num-seqs": "8"},
    )
    return api.Report(
        command="compare",
        id="1",
        by="me",
        started_at=0,
        seconds=60,
        hosts={"spark": api.HostReport(outcome="unchanged", vllm_version="0.29.0")},
        candidates={
            "best": best,
            HOSTILE: Candidate(verdict="broken", summary=HOSTILE, host="spark"),
        },
        references={
            "spark": Reference(release="aaaa", hardware="NVIDIA GB10", parts={"model": "org/m"})
        },
        winner="best",
    )


@pytest.mark.slow
def test_a_browser_draws_each_interval_where_its_figures_say(report, tmp_path):
    need(shutil.which("chromium"), "Chromium is not installed")
    (tmp_path / "page.html").write_text(api.to_html(report), "utf-8")
    (tmp_path / "inspector.html").write_text(_INSPECTOR)
    offline = (
        "--disable-background-networking",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        "--no-proxy-server",
    )
    local = ("--allow-file-access-from-files", f"--user-data-dir={tmp_path / 'profile'}")
    command = ["chromium", "--headless", "--no-sandbox", "--disable-gpu", *offline, *local]
    shown = subprocess.run(
        [*command, "--dump-dom", (tmp_path / "inspector.html").as_uri()],
        capture_output=True,
        encoding="utf-8",
        check=True,
    )
    seen = json.loads(html.unescape(re.search(r"<body>(.*)</body>", shown.stdout, re.DOTALL)[1]))
    assert seen["rows"] == {  # on an axis from -20% to +20%
        "decode rate": pytest.approx([0.75, 0.875, 1], abs=0.01),
        "throughput": pytest.approx([0.25, 0.375, 0.5], abs=0.01),
    }
    assert (seen["overflow"], seen["images"]) == (0, 0)
    assert "best is the best of 2, and better than what is served" in seen["text"]
    assert HOSTILE in seen["text"]


def test_markdown_has_the_hardware_and_both_releases_and_text_stays_text(report):
    text = api.to_markdown(report)
    assert "| decode rate | 40 tokens/s | 46 tokens/s | +15% (+10% to +20%) | better |" in text
    assert "| Differs in | Reference aaaa | Candidate bbbb |" in text
    assert "NVIDIA GB10; vLLM 0.29.0" in text
    assert r"env.A=\<img src=x\>\|\*\`" in text


def test_the_winners_playbook_keeps_what_was_typed(report, tmp_path):
    (tmp_path / "site.yml").write_text(
        "- hosts: lab\n  args: {max_num_seqs: 4, revision: 0123, enforce-eager: true}\n"
        "  env: {A: no}\n"
    )
    args = {"revision": "0123", "enforce-eager": True, "max-num-seqs": 8}
    assert yaml.safe_load(api.winner_playbook(report)) == [
        {"hosts": "lab", "args": args, "env": {"A": "no"}}
    ]


def test_the_winners_values_stay_out_of_other_plays(report, tmp_path):
    (tmp_path / "site.yml").write_text("- hosts: big\n- hosts: [lab, desk]\n")
    report.candidates["best"].play = "lab,desk"
    other, measured = yaml.safe_load(api.winner_playbook(report))
    assert (other, measured["args"]) == ({"hosts": "big"}, {"max-num-seqs": 8})


def test_no_playbook_is_written_that_was_not_measured(report):
    with pytest.raises(api.Refused, match="no winner"):
        api.winner_playbook(replace(report, winner=None))
    report.candidates["best"].unmeasured = ["env.B"]
    with pytest.raises(api.Refused, match=r"differs from it in env\.B"):
        api.winner_playbook(report)
