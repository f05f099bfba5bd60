import dataclasses
from dataclasses import field

import pytest

from sparkctl.agent.frozen import frozen


def define(decorate):
    @decorate()
    class Base:
        first: int
        second: str = "two"
        note: str = field(default="", compare=False)

    @decorate(kw_only=True)
    class Shape(Base):
        secret: tuple = field(default_factory=tuple, repr=False)

        def __post_init__(self):
            if self.first < 0:
                raise ValueError("negative")

    return Shape


@pytest.fixture(params=["ours", "the standard library's"])
def shape(request):
    if request.param == "ours":
        return define(frozen)
    return define(lambda **options: dataclasses.dataclass(frozen=True, **options))


def test_it_is_a_dataclass(shape):
    made = dataclasses.replace(shape(1, note="n"), secret=(3,))
    assert dataclasses.asdict(made) == {"first": 1, "second": "two", "note": "n", "secret": (3,)}
    assert repr(made).endswith("Shape(first=1, second='two', note='n')")


def test_it_compares_and_hashes_by_its_fields(shape):
    assert len({shape(1), shape(1, note="other"), shape(2), shape(1, secret=(0,))}) == 3
    assert shape(1) != shape.__base__(1)


@pytest.mark.parametrize(
    ("args", "kwargs"),
    [((), {}), ((1, "b", "c", ()), {}), ((1,), {"first": 1}), ((1,), {"third": 3})],
)
def test_wrong_arguments_are_refused(shape, args, kwargs):
    with pytest.raises(TypeError):
        shape(*args, **kwargs)


def test_it_checks_itself_and_cannot_be_changed(shape):
    with pytest.raises(ValueError, match="negative"):
        shape(-1)
    with pytest.raises(dataclasses.FrozenInstanceError):
        shape(1).first = 2
