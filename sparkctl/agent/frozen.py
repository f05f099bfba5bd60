"""Frozen dataclasses that are quick to define.

`@dataclass(frozen=True)` compiles six methods for each class, which was a third of the agent's
start. These classes share one set, and are dataclasses in all else.
"""

from collections.abc import Callable
from dataclasses import MISSING, Field, FrozenInstanceError, dataclass, field, fields
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

T = TypeVar("T")

if TYPE_CHECKING:
    from typing_extensions import dataclass_transform
else:

    def dataclass_transform(**_: object) -> Callable[[T], T]:
        return lambda decorator: decorator


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(*, kw_only: bool = False) -> Callable[[type[T]], type[T]]:
    def define(cls: type[T]) -> type[T]:
        cls.__doc__ = cls.__doc__ or cls.__name__  # or dataclass works one out, slowly
        dataclass(init=False, repr=False, eq=False, kw_only=kw_only)(cls)
        for name, method in _METHODS.items():
            setattr(cls, name, method)
        return cls

    return define


_fields: Callable[[Any], tuple[Field[Any], ...]] = cache(fields)


def _init(self: Any, /, *args: object, **kwargs: object) -> None:
    rest, cls = list(reversed(args)), type(self)
    for each in _fields(cls):
        if rest and not each.kw_only:
            value = rest.pop()
        elif each.name in kwargs:
            value = kwargs.pop(each.name)
        elif each.default_factory is not MISSING:
            value = each.default_factory()
        elif (value := each.default) is MISSING:
            raise TypeError(f"{cls.__name__} lacks its {each.name}")
        self.__dict__[each.name] = value
    if rest or kwargs:
        raise TypeError(f"{cls.__name__} can't take {min(kwargs, default='so many arguments')}")
    if hasattr(self, "__post_init__"):
        self.__post_init__()


def _compared(self: Any) -> tuple[object, ...]:
    return tuple([self.__dict__[each.name] for each in _fields(type(self)) if each.compare])


def _eq(self: Any, other: object) -> bool:
    return _compared(self) == _compared(other) if type(other) is type(self) else NotImplemented


def _repr(self: Any) -> str:
    names = (each.name for each in _fields(type(self)) if each.repr)
    return f"{type(self).__name__}({', '.join(f'{n}={getattr(self, n)!r}' for n in names)})"


def _refuse(self: Any, name: str, *_: object) -> None:
    raise FrozenInstanceError(f"{type(self).__name__}.{name} can't be changed")


_METHODS = {
    "__init__": _init,
    "__eq__": _eq,
    "__hash__": lambda self: hash(_compared(self)),
    "__repr__": _repr,
    "__setattr__": _refuse,
    "__delattr__": _refuse,
}
