import re
from dataclasses import replace
from html.parser import HTMLParser

import pytest

from sparkctl import api
from sparkctl.checks.verdict import Row, failed
from sparkctl.deploy.results import PatchSetReport, Problem
from sparkctl.patching import unified_diff
from sparkctl.report.page import files_in
from sparkctl.report.summary import excerpt_of, headline
from sparkctl.report.timeline import tracks_of
from sparkctl.text import duration
from tests.report.samples import fleet, rolled_back
from tests.support.standin import marking


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.elements, self.text = [], ""
        self.feed(re.sub(r"(?s)<style>.*?</style>", "", html, count=1))
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))
        self.text += " "

    def handle_data(self, data):
        self.text += data

    def values(self, attribute):
        return [each[attribute] for _, each in self.elements if attribute in each]


def test_a_page_has_the_timeline_the_checks_the_log_and_the_diff():
    page = Page(api.to_html(rolled_back()))
    assert "Rollout failed and was rolled back" in page.text
    assert "prefix_cache pass fail the cache lost hits" in page.text
    assert "prefix cache hits 512 tokens 0 tokens -100%" in page.text
    assert "engine is ready" in page.text
    assert "17 + max_cache_hit_length = 0" in page.text
    bars = [each["class"] for tag, each in page.elements if "width:" in each.get("style", "")]
    assert bars[:6] == ["prepare", "baseline", "prepare", "restart", "check", "undo"]


def test_a_page_needs_nothing_else_and_every_link_leads_somewhere():
    html = api.to_html(fleet(64))
    page = Page(html)
    assert html.startswith("<!doctype html>")
    assert not re.search(r"<script|src=|url\(|@import|https?://", html)
    assert set(page.values("href")) <= {"data:,", *(f"#{id}" for id in page.values("id"))}


def test_a_fleet_has_a_lane_for_each_host_one_diff_and_the_failure_first():
    page = Page(api.to_html(fleet(64)))
    assert page.values("class").count("lane") == 64
    assert page.text.count("+ max_cache_hit_length = 0") == 1
    assert "Hosts spark64 rolled back" in page.text
    unfolded = [e for _, e in page.elements if e.get("class") == "host" and "open" in e]
    assert len(unfolded) == 1


def with_text(text):
    report = rolled_back()
    verdict = failed(text, text).showing(
        {}, Row(name=text, before=1, after=2, unit=text, note=text)
    )
    host = replace(
        report.hosts["box1"],
        **dict.fromkeys(["vllm_version", "before", "target", "release", "reason"], text),
        **{name: [text] for name in ("off_record", "removes", "warnings", "log")},
        patchsets={text: PatchSetReport(text, "conflict", f"{text}\n{text}")},
        files={text: "add"},
        diff=unified_diff({}, {text: text.encode()}),
        baseline=[verdict],
        checks=[verdict],
        problems=[Problem(text, f"{text}\n{text}", f"`{text}`")],
    )
    report.hosts = {f"{text}{n}": host for n in range(5)}
    report.events = [replace(event, hosts=(*report.hosts,), text=text) for event in report.events]
    return Page(api.to_html(replace(report, command=text, id=text, by=text, playbook=text)))


def test_text_stays_text_in_every_field():
    markup = "\"'></td></pre></title><b class=x>&amp;{{ 7 * 7 }}"
    page, plain = with_text(markup + "\x1b[2J\u202e"), with_text("plain")
    shapes = [[(tag, [*each]) for tag, each in it.elements] for it in (page, plain)]
    assert shapes[0] == shapes[1]
    assert page.text.count(markup + "\\x1b[2J\\u202e") == plain.text.count("plain") > 20


def test_a_run_that_took_no_time_and_has_no_hosts_is_a_page_too():
    report = api.Report(command="plan", id="0", by="", started_at=0)
    assert "Plan found nothing to change" in api.to_html(report)


def test_report_reads_the_diff_for_the_page_and_keeps_it_off_the_terminal(lab):
    lab.add()
    lab.want(marking("alpha"))
    assert "MARK" not in lab.run("plan", "--report", "plan.html").stdout
    assert '+MARK = "alpha"' in Page((lab.project / "plan.html").read_text()).text


def test_a_host_is_idle_while_it_waits_for_its_wave_and_a_revert_is_all_undo():
    story = [
        (0, "ab", "step", "plan"),
        (2, "a", "step", "stop"),
        (3, "a", "step", "start"),
        (10, "a", "outcome", "committed"),
        (11, "b", "step", "start"),
        (15, "b", "step", "undo"),
        (20, "b", "outcome", "rolled-back"),
        (21, "a", "step", "revert"),
        (22, "a", "step", "start"),
    ]
    report = api.Report(command="rollout", id="0", by="", started_at=0, seconds=30)
    report.hosts = {"a": api.HostReport(), "b": api.HostReport()}
    report.events = [api.Event(at, (*hosts,), kind, tag, tag) for at, hosts, kind, tag in story]
    spans = {h: [(s.phase, s.start, s.end) for s in t.spans] for h, t in tracks_of(report).items()}
    assert spans == {
        "a": [("prepare", 0, 2), ("restart", 2, 10), ("undo", 21, 30)],
        "b": [("prepare", 0, 2), ("restart", 11, 15), ("undo", 15, 20)],
    }


def test_diff_lines_get_their_numbers_in_both_files():
    old = b"".join(b"%d\n" % n for n in range(1, 10))
    after = {'a "b" c.py': old.replace(b"6\n", b"++ x\n-- y\n"), "kernel.so": b"\0"}
    files = files_in(unified_diff({'a "b" c.py': old}, after, context=1))
    assert [(line.kind, line.old, line.new) for line in files['a "b" c.py'].lines[1:]] == [
        ("same", 5, 5),
        ("removed", 6, None),
        ("added", None, 6),
        ("added", None, 7),
        ("same", 7, 8),
    ]
    assert files["kernel.so"].lines[0].text.startswith("Binary files")


@pytest.mark.parametrize(
    ("verdict", "cause", "lines"),
    [
        (failed("health", "the server exited"), 20, range(18, 22)),
        (failed("logs", "mine: the log has 'step 17 of 20'"), 17, range(15, 19)),
        (failed("output", "nonsense"), None, range(28, 31)),
    ],
)
def test_the_excerpt_is_around_what_failed(verdict, cause, lines):
    log = [f"step {n} of 20" for n in range(20)] + ["ValueError: no"] + ["shutting down"] * 10
    log += ["INFO 12-25 11:29:01 [launcher.py:46] Route: /v1/completions, Methods: POST"] * 5
    log += ['INFO:     127.0.0.1:51762 - "POST /v1/completions HTTP/1.1" 200 OK'] * 5
    log = [f"(EngineCore pid=1) {line}" for line in log]
    excerpt = excerpt_of(api.HostReport(checks=[verdict], log=log), before=2, after=1)
    assert (excerpt.cause, excerpt.lines) == (cause, list(lines))


@pytest.mark.parametrize(
    ("command", "outcomes", "words"),
    [
        ("rollout", ["committed", "unchanged"], "changed 1 host"),
        ("rollout", ["committed", "rolled-back!"], "halted"),
        ("rollout", ["untouched", "refused!"], "was refused"),
        ("rollout", ["rolled-back!", "unknown"], "needs a person"),
        ("rollback", ["rolled-back!"], "failed"),
        ("plan", ["would-change"] * 2, "would change 2 hosts"),
        ("verify", ["refused!"], "failed"),
        ("verify", ["verified"], "passed"),
    ],
)
def test_the_headline(command, outcomes, words):
    report = api.Report(command=command, id="0", by="", started_at=0)
    for n, outcome in enumerate(outcomes):
        problems = [Problem("step", "why")] * outcome.count("!")
        report.hosts[str(n)] = api.HostReport(outcome=outcome.strip("!"), problems=problems)
    assert headline(report)[0] == words


def test_durations():
    shown = [*map(duration, (0.04, 9.96, 59.6, 754, 7380))]
    assert shown == ["0.0 s", "10 s", "1 min 00 s", "12 min 34 s", "2 h 03 min"]
