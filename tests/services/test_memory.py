"""A GPU driver that is slow to free memory is played by a meminfo file and a clock of our own."""

import pytest

from sparkctl.agent.errors import AgentError
from sparkctl.agent.services import memory, stopping
from sparkctl.agent.settings import RestartSettings


class Spark:
    """128 GiB, of which `available(seconds)` are free."""

    def __init__(self, folder):
        self.folder = folder
        self.now = 1000.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds

    def read_text(self):
        free = int(self.available(self.now - self.began) * 2**20)
        return f"MemTotal: {128 * 2**20} kB\nMemFree: 1 kB\nMemAvailable: {free} kB\n"

    def wait(self, available, **settings):
        """The seconds for which a start is held back."""
        self.available, self.began = available, self.now
        memory.make_room(RestartSettings(**settings), self.folder)
        return self.now - self.began


@pytest.fixture
def spark(monkeypatch, tmp_path):
    spark = Spark(tmp_path / "state")
    monkeypatch.setattr(memory, "GPU_DRIVER", tmp_path)
    monkeypatch.setattr(memory, "MEMINFO", spark)
    monkeypatch.setattr(memory, "time", spark)
    monkeypatch.setattr(stopping, "time", spark)
    return spark


def test_memory_that_is_back_costs_no_wait(spark):
    assert spark.wait(lambda _: 120) == 0
    assert spark.wait(lambda _: 119) == 0


def test_a_host_without_a_gpu_never_waits(spark, monkeypatch, tmp_path):
    monkeypatch.setattr(memory, "GPU_DRIVER", tmp_path / "none")
    assert spark.wait(lambda _: 1) == 0


def test_a_start_waits_for_the_memory_that_the_last_one_found(spark):
    spark.wait(lambda _: 120)
    assert spark.wait(lambda seconds: 10 if seconds < 8 else 120) == pytest.approx(8, abs=0.1)
    assert spark.wait(lambda seconds: min(10 + 2 * seconds, 120)) == pytest.approx(54, abs=1)


def test_a_driver_that_holds_on_for_a_minute_costs_no_cache(spark):
    spark.wait(lambda _: 120)
    assert spark.wait(lambda seconds: 10 if seconds < 60 else 120) == pytest.approx(60, abs=0.1)
    assert memory.shortfall(spark.folder) is None


def test_memory_that_never_returns_is_waited_for_once_and_reported(spark):
    spark.wait(lambda _: 120)
    assert spark.wait(lambda _: 60) == pytest.approx(RestartSettings.memory_timeout, abs=0.1)
    assert "60.0 GiB less memory" in memory.shortfall(spark.folder)
    assert spark.wait(lambda _: 60) == 0
    assert memory.shortfall(spark.folder) is None


def test_a_little_that_another_program_took_is_soon_given_up(spark):
    spark.wait(lambda _: 120)
    assert spark.wait(lambda _: 112) == pytest.approx(memory.PATIENCE, abs=0.1)
    assert memory.shortfall(spark.folder) is None


def test_a_first_start_waits_while_memory_rises(spark):
    waited = spark.wait(lambda seconds: min(10 + 10 * seconds, 60))
    assert waited == pytest.approx(5 + memory.PATIENCE, abs=0.3)


def test_a_stated_amount_is_waited_for_but_not_for_ever(spark):
    late = spark.wait(lambda seconds: 10 if seconds < 40 else 100, free_memory_gib=100)
    assert late == pytest.approx(40, abs=0.1)
    never = spark.wait(lambda _: 10, free_memory_gib=100, memory_timeout=5)
    assert never == pytest.approx(5, abs=0.1)
    assert "90.0 GiB less memory" in memory.shortfall(spark.folder)


def test_more_than_the_host_has_is_refused_before_any_stop(process_service):
    with pytest.raises(AgentError, match="free_memory_gib is more than"):
        process_service(free_memory_gib=10**6).check()


def test_the_process_kind_waits_before_it_launches(spark, process_service):
    spark.available, spark.began = lambda seconds: 10 if seconds < 3 else 100, spark.now
    process_service("true", free_memory_gib=100).start()
    assert spark.now - spark.began == pytest.approx(3, abs=0.1)
