"""Does one thing for many hosts at once."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def each(items: Sequence[T], work: Callable[[T], R], at_once: int | None = None) -> list[R]:
    """Every item gets its turn; then the first item's exception, if any, is raised.

    The threads are daemons, unlike an executor's, so that a second Ctrl-C can leave them behind.
    """
    if len(items) == 1:
        return [work(items[0])]
    todo = deque(enumerate(items))
    results: dict[int, R] = {}
    errors: dict[int, BaseException] = {}

    def take_turns() -> None:
        while True:
            try:
                position, item = todo.popleft()
            except IndexError:
                return
            try:
                results[position] = work(item)
            except BaseException as error:
                errors[position] = error

    count = min(len(items), at_once or len(items))
    threads = [threading.Thread(target=take_turns, daemon=True) for _ in range(count)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    if errors:
        raise errors[min(errors)]
    return [results[position] for position in range(len(items))]
