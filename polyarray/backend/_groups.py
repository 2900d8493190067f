"""What `Backend.connect` is told, and what it gives."""

import threading
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from polyarray._errors import BackendError
from polyarray.backend._types import Array, FlatFunction

_Result = TypeVar("_Result")


class Meeting(NamedTuple):
    """Where the environment tells this process to meet the others."""

    timeout: float
    """The most seconds that joining, or one sum, may take."""
    rank: int = 0
    size: int = 1
    local_rank: int | None = None
    """Which of this machine's accelerators is this process's own."""
    address: str = ""
    port: int = 0

    def in_time(self, fn: Callable[[], _Result]) -> _Result:
        """Call what may never return on a thread of its own, and give up with a `TimeoutError`."""
        from concurrent.futures import Future  # Imports logging, which is slow.

        future: Future[_Result] = Future()

        def run() -> None:
            try:
                future.set_result(fn())
            except Exception as error:
                future.set_exception(error)

        threading.Thread(target=run, daemon=True).start()  # A pool's would be awaited at exit.
        return future.result(self.timeout)


class Group(NamedTuple):
    """The processes that have met. `Backend.connect` says what each field must do."""

    rank: int
    size: int
    add: Callable[[Array], Array]
    stage: Callable[[FlatFunction, list[list[Array]], list[int]], list[Array]]
    guard: Callable[[Array, Array], Array] = lambda result, source: result

    @staticmethod
    def refusal() -> BackendError:
        """Give the error for a gradient that arrives at the result of a collective."""
        return BackendError(
            "a collective has no gradient; average the gradients of each process's own loss, and "
            "stop the gradient of a result that is only data"
        )
