"""What one transformed function remembers."""

import threading
import weakref
from collections.abc import Hashable, MutableMapping
from typing import Any

MOST_KEPT = 128
"""How many kinds of call a function remembers. A static value may change at every step."""

_lock = threading.Lock()


class Token:
    """Stands for a key that is slow to hash and to compare."""


class Cache(dict[Hashable, Any]):
    """Drops its oldest entry when it is full."""

    def __init__(self) -> None:
        self._tokens: MutableMapping[Hashable, Token] = weakref.WeakValueDictionary()

    def keep(self, key: Hashable, value: Any) -> None:
        with _lock:
            self[key] = value
            oldest = self.pop(next(iter(self))) if len(self) > MOST_KEPT else None
        del oldest  # Outside the lock, since freeing it may run any code.

    def token(self, key: Any) -> Token:
        """Give one token for equal keys, for as long as anything holds it."""
        return self._tokens.setdefault(key, Token())
