"""A cache that is bounded by its items' size. functools.lru_cache only counts them, and one trace may take 1 GB."""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

Item = TypeVar("Item")


class LruCache(Generic[Item]):
    def __init__(self, most_weight: int, most_items: int) -> None:
        self._most_weight = most_weight
        self._least_weight = most_weight // most_items
        self._items: OrderedDict[Hashable, tuple[Item, int]] = OrderedDict()
        self._weight = 0
        self._lock = threading.Lock()  # the app has a thread for each page

    def get(self, key: Hashable) -> Item | None:
        with self._lock:
            if (entry := self._items.pop(key, None)) is None:
                return None
            self._items[key] = entry
            return entry[0]

    def put(self, key: Hashable, item: Item, weight: int) -> None:
        weight = max(weight, self._least_weight)
        with self._lock:
            if weight > self._most_weight or self._items.setdefault(key, entry := (item, weight)) is not entry:
                return
            self._weight += weight
            while self._weight > self._most_weight:
                self._weight -= self._items.popitem(last=False)[1][1]
