import time

import pytest

from sparkctl.importer.github import parse_reference
from sparkctl.patching import load_patchset
from tests.importer.bench import BIGGER_BLOCK, CACHE, STOCK, block_diff, write_tree
from tests.support.github import HEAD, REPOSITORY, running_github

PULL = f"https://github.com/{REPOSITORY}/pull/12345"
DIFF = (
    f"diff --git a/{CACHE} b/{CACHE}\n{block_diff()}"
    "diff --git a/tests/t.py b/tests/t.py\n"
    "--- a/tests/t.py\n+++ b/tests/t.py\n@@ -1 +1 @@\n-a\n+b\n"
)


@pytest.fixture(autouse=True)
def github(monkeypatch):
    with running_github() as server:
        server.diff = DIFF
        monkeypatch.setenv("GITHUB_API_URL", server.url)
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.delenv("GITHUB_TOKEN", raising=False)
        monkeypatch.delenv("GH_TOKEN", raising=False)
        yield server


@pytest.mark.parametrize(
    ("source", "page"),
    [
        ("vllm#12345", PULL),
        (f"{REPOSITORY}#12345", PULL),
        (PULL, PULL),
        (f"{PULL}/files?w=1#diff-1", PULL),
        (f"{PULL}.patch", PULL),
        (PULL.removeprefix("https://"), PULL),
        (f"{PULL}/commits/{HEAD}", HEAD),
        (f"https://github.com/{REPOSITORY}/commit/{HEAD[:7]}", HEAD),
    ],
)
def test_it_is_pinned_and_its_source_is_recorded(bench, source, page):
    assert bench.imported(source) == BIGGER_BLOCK
    patchset = load_patchset(bench.patchset)
    assert (patchset.source.commit, patchset.summary) == (HEAD, "Use bigger blocks")
    assert patchset.source.url.endswith(page)
    assert "tests/t.py" in bench.said


def test_the_name_follows_the_source(bench):
    assert (
        bench.run("import", "vllm#12345", "--root", bench.root, "--json").json["name"] == "pr-12345"
    )


def test_check_says_when_it_has_become_upstream(bench):
    bench.imported("vllm#12345")
    write_tree(bench.root, BIGGER_BLOCK)
    found = bench.run("check", "fix", "--root", bench.root, "--json").json["patchsets"]["fix"]
    assert found["state"] == "upstream"
    assert PULL in found["detail"]
    write_tree(bench.root, {CACHE: STOCK[CACHE].replace("16", "2 * 16")})
    assert PULL in bench.run("check", "fix", "--root", bench.root).text


def test_a_push_during_the_download_pins_the_commit_whose_diff_it_is(bench, github):
    def push():
        github.head, github.diff = "f" * 40, DIFF.replace("= 32", "= 64")

    github.after_diff = push
    assert b"BLOCK = 64" in bench.imported("vllm#12345")[CACHE]
    assert load_patchset(bench.patchset).source.commit == "f" * 40


def test_a_pull_request_that_was_turned_down_says_so(bench, github):
    github.state = {"state": "closed", "merged": False}
    bench.imported("vllm#12345")
    assert "closed without being merged" in bench.said


def test_the_token_follows_a_redirect_only_within_the_api(bench, github, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", "sesame")
    with running_github() as other:
        other.diff = DIFF
        github.next_replies = [
            (301, {"Location": f"{github.url}/repositories/1/pulls/12345"}),
            (307, {"Location": f"{other.url}/repositories/1/pulls/12345"}),
        ]
        assert bench.imported("vllm#12345") == BIGGER_BLOCK
        assert bench.imported(f"{other.url}/{REPOSITORY}/pull/12345", "--force") == BIGGER_BLOCK
    assert {headers["Authorization"] for headers in github.requests} == {"Bearer sesame"}
    assert {headers["Authorization"] for headers in other.requests} == {None}


def test_a_short_rate_limit_is_waited_out(bench, github):
    github.next_replies = [(429, {"Retry-After": 0}), (403, {"Retry-After": 0})]
    assert bench.imported("vllm#12345") == BIGGER_BLOCK


def test_a_long_rate_limit_is_named_and_not_retried(bench, github):
    headers = {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": int(time.time()) + 1790}
    github.next_replies = [(403, headers)]
    said = bench.refused("vllm#12345")
    assert "rate limit is used up for 30 min" in said
    assert "GITHUB_TOKEN" in said
    assert len(github.requests) == 1


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        ((401, {}), "wrong or has expired"),
        ((406, {}), "too large"),
        ((502, {}), "HTTP 502"),
        ((200, {}), "does not answer as GitHub does"),
        ((200, {"Content-Length": 999}), "cut short"),
    ],
)
def test_a_failure_names_its_cause(bench, github, reply, reason):
    github.next_replies = [reply]
    assert reason in bench.refused("vllm#12345")


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("vllm#1", "no such pull request"),
        (f"https://github.com/{REPOSITORY}/commit/0000000", "no such commit"),
        (f"https://github.com/{REPOSITORY}/issues/1", "not the URL of a pull request"),
    ],
)
def test_what_names_nothing_is_bad_input(bench, source, reason):
    assert reason in bench.refused(source, code=2)


def test_the_default_is_the_public_api(monkeypatch):
    monkeypatch.delenv("GITHUB_API_URL")
    assert parse_reference("vllm#1").api == parse_reference(PULL).api == "https://api.github.com"
