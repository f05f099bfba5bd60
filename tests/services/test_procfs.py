import os

from sparkctl.agent import procfs


def test_a_process_in_the_middle_of_an_exec_is_read_once_it_is_through(monkeypatch):
    own = procfs.find(os.getpid())
    expected = own.argv(), own.environment()
    read, blanks = procfs.Process._read, []
    monkeypatch.setattr(procfs.Process, "_read", lambda *a: blanks.pop() if blanks else read(*a))
    for ask, answer in zip((own.argv, own.environment), expected, strict=True):
        blanks += [""] * 3
        assert ask() == answer
