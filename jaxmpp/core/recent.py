"""A cache that threads can share."""

import collections
import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

Value = TypeVar("Value")


class Recent:
    """The values that were used last, by key. One thread makes a value while the others wait."""

    def __init__(self, most: int) -> None:
        self._most, self._lock = most, threading.Lock()
        self._entries: collections.OrderedDict[Hashable, list[Any]] = collections.OrderedDict()

    def get(self, key: Hashable, make: Callable[[], Value]) -> Value:
        with self._lock:
            entry = self._entries.setdefault(key, [threading.Lock()])
            self._entries.move_to_end(key)
            if len(self._entries) > self._most:
                self._entries.popitem(last=False)
        with entry[0]:
            if len(entry) == 1:
                entry.append(make())
            return entry[1]

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()
