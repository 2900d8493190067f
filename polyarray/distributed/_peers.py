"""Builds every exchange between processes from the one sum that a backend supplies."""

import hashlib
import json
import threading

import numpy as np

from polyarray._errors import BackendError, NestError
from polyarray.backend import Array, Backend, Group, HostArray, host_values, kernel, move

_MOST_CALLS = 1024


def reason(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


class Terms:
    """What a process is about to do: the call, and what is at each path of its tree."""

    def __init__(self, lines: list[tuple[str, str]]) -> None:
        self.text = json.dumps(lines).encode()
        self.digest = digest = hashlib.blake2b(self.text, digest_size=16).digest()
        self.header = np.append(np.frombuffer(digest, np.int32), np.int32(len(self.text)))


class Peers:
    """A group of more than one process."""

    def __init__(self, backend: Backend, group: Group, timeout: float) -> None:
        self.backend, self.group, self._timeout = backend, group, timeout
        self.lock = threading.Lock()
        self._failure: BaseException | None = None
        self._last = b""
        self._next: dict[bytes, tuple[bytes, int, bool]] = {}
        """The call that last followed each, its length, and whether it did so the time before."""

    def add(self, vector: Array) -> Array:
        """Sum a float32 or int32 vector, and use it up. After a failure, none may be in step."""
        if self._failure is None:
            own = move(vector, self.backend)
            try:
                return self.group.add(own) if own.shape[0] else own
            except BaseException as error:
                self._failure = error
                if not isinstance(error, Exception):
                    raise
        raise BackendError(
            f"another process has died, or has not reached a collective within {self._timeout:g} s "
            f"({reason(self._failure)}); restart them all, with a longer timeout if one was slow"
        ) from self._failure

    def rows(self, vector: HostArray, root: int | None = None) -> HostArray:
        """Give every process's vector, or only the root's. Bits that are added to zeros stay."""
        count, own = (self.group.size, self.group.rank) if root is None else (1, 0)
        words = np.zeros((count, -(-vector.nbytes // 4)), np.int32)
        if root in (None, self.group.rank):
            words[own].view(np.uint8)[: vector.nbytes].view(vector.dtype)[:] = vector
        words = host_values(self.add(words.ravel())).reshape(words.shape)
        return words.view(np.uint8)[:, : vector.nbytes].copy().view(vector.dtype)

    def begin(self, terms: Terms, floats: Array) -> Array:
        """Agree on a call, and sum its float32 vector, if it has one. That ends in a spare zero.

        All processes have agreed on the same calls so far. Where those repeat, all send the length
        of the expected call, and any that makes another sends ones. That saves a round trip.
        If one does, the terms differ, so a vector that was used up is never needed again.
        """
        last, self._last, total = self._last, b"", None
        digest, length, is_likely = self._next.get(last, (b"", 0, False))
        if is_likely and length:
            total = self.add(floats if digest == terms.digest else np.ones(length, np.float32))
        if total is None or self._spare(total):
            self._compare(terms)
            total = None if floats is None else self.add(floats)
        if len(self._next) > _MOST_CALLS:
            self._next.clear()
        length = 0 if floats is None else floats.shape[0]
        self._next[last], self._last = (terms.digest, length, digest == terms.digest), terms.digest
        return total

    def _spare(self, total: Array) -> float:
        host = kernel(self.backend, "peek")(total)  # Indexing a framework's array takes longer.
        return float((total if host is None else host)[-1])

    def _compare(self, terms: Terms) -> None:
        """Refuse everywhere unless all have these terms. A sum of two lengths would abort."""
        headers = self.rows(terms.header)
        others = np.flatnonzero((headers != headers[0]).any(axis=1))
        if not others.size:
            return
        text = np.frombuffer(terms.text.ljust(headers[:, -1].max()), np.uint8)
        first, other = [json.loads(self.rows(text, root).tobytes()) for root in (0, others[0])]
        ours, theirs = dict(first), dict(other)
        where = next((x for x in ours | theirs if ours.get(x) != theirs.get(x)), "")
        raise NestError(
            f"{where}: process 0 has {ours.get(where, 'nothing')}, but process {others[0]} has "
            f"{theirs.get(where, 'nothing')}; all must make the same calls, on trees that differ "
            "only in the values of their arrays and numbers"
        )
