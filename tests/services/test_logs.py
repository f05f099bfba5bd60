import gzip
import itertools
import os
import re
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparkctl.agent.errors import AgentError
from sparkctl.agent.services import logs
from sparkctl.agent.services.logs import LogFile

PIECES = ["a", "é", "漢", " ", "\n", "\r\n", "\r", "\x1b[1;36m", "\x1b[0m"]


def test_colour_codes_do_not_hide_a_line():
    line = b"\x1b[1;36m(EngineCore pid=7)\x1b[0;0m fix \x1b[32mengaged\x1b[0m\r\n"
    assert logs.search([line], [r"7\) fix engaged$"], 1) == {
        r"7\) fix engaged$": ["(EngineCore pid=7) fix engaged"]
    }


def test_a_progress_bar_and_bad_bytes_are_lines_like_any():
    assert logs.tail([b"10%\r20%\rdone\n\xff\0\0end"], 9) == ["10%", "20%", "done", "\ufffdend"]


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.sampled_from(PIECES)), st.integers(1, 9))
def test_where_chunks_break_changes_no_text(pieces, size):
    data = "".join(pieces).encode()
    chunks = [data[at : at + size] for at in range(0, len(data), size)]
    plain = re.sub(r"\x1b.*?m", "", "".join(pieces))
    assert list(filter(None, logs.tail(chunks, 999))) == re.findall(r"[^\r\n]+", plain)


def test_a_search_reads_no_further_than_it_must():
    endless = itertools.cycle([b"one\ntwo\n"])
    assert logs.search(endless, ["one", "^t"], 2) == {"one": ["one"] * 2, "^t": ["two"] * 2}


@pytest.mark.parametrize("filler", [b"x" * 999 + b"\n", b"x" * 1000], ids=["lines", "one line"])
def test_memory_does_not_grow_with_the_log(filler):
    def chunks():
        return itertools.chain(itertools.repeat(filler * 256, 200), [b" needle"])

    tracemalloc.start()
    try:
        [found] = logs.search(chunks(), ["needle"], 5)["needle"]
        last = logs.tail(chunks(), 10**9)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert found == last[-1]
    assert max(map(len, last)) <= logs.MAX_LINE
    assert peak < 2 * logs.MAX_TAIL


def test_the_tail_of_a_huge_file_is_read_from_its_end(tmp_path):
    with (tmp_path / "log").open("wb") as file:
        file.seek(2**40)
        file.write(b"\none\ntwo\n")
    assert LogFile(tmp_path / "log").tail(2) == ["one", "two"]
    assert LogFile(tmp_path / "log").tail(0) == []


def test_a_missing_file_is_empty_and_an_unreadable_one_is_an_error(tmp_path):
    assert LogFile(tmp_path / "none/log").tail(5) == []
    with pytest.raises(AgentError, match="can't read the log"):
        LogFile(tmp_path).search(["x"], 1)


def test_a_bad_regex_is_named():
    with pytest.raises(AgentError, match=r"'\('"):
        logs.search([], ["("], 1)


def _rename(log):
    log.rename(f"{log}.1")


def _copy_and_truncate(log):
    log.with_name("log-20260131").write_bytes(log.read_bytes())
    log.write_bytes(b"")


def _compress(log):
    log.with_name("log.1.gz").write_bytes(gzip.compress(log.read_bytes()))
    log.unlink()


@pytest.mark.parametrize("rotate", [lambda log: None, _rename, _copy_and_truncate, _compress])
def test_one_start_is_followed_through_rotation(tmp_path, rotate):
    log = tmp_path / "log"
    (tmp_path / "log.2").write_text("ancient\n")
    os.utime(tmp_path / "log.2", (1, 1))
    (tmp_path / "log.bak").write_text("unrelated\n")
    log.write_text("old\n")
    this_start = LogFile(log, LogFile(log).mark())
    with log.open("a") as file:
        file.write("first\n")
    rotate(log)
    with log.open("a") as file:
        file.write("second\n")
    assert this_start.tail(9) == ["first", "second"]
    assert this_start.search(["."], 9) == {".": ["first", "second"]}


def test_a_log_that_the_launcher_overwrote_is_read_from_its_top(tmp_path):
    log = tmp_path / "log"
    log.write_text("old\n")
    this_start = LogFile(log, LogFile(log).mark())
    log.write_text("new and longer\n")
    assert this_start.tail(9) == ["new and longer"]


@pytest.mark.parametrize(
    ("now", "expected"),
    [([b"ol", b"d\nne", b"w\n"], b"new\n"), ([b"old\n"], b""), ([b"anew\n"], b"anew\n"), ([], b"")],
)
def test_a_log_that_comes_only_whole_is_cut_at_the_mark(now, expected):
    assert b"".join(logs.after_mark(logs.mark_of([b"o", b"ld\n"]), lambda: now)) == expected
