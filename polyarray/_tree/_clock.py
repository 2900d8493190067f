"""Tells whether what a function has read from the clock may reach its result.

A time that is only printed or logged doesn't. A run shows which statements read the clock, and
their bytecode shows where the value goes from there.
"""

import contextlib
import datetime
import dis
import functools
import itertools
import re
import sys
import types
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

from polyarray._tree._code import FILLERS, is_library, is_tally
from polyarray._tree._table import Table

_RESULT, _RETURNED = "<result>", "<returned>"
_DATES = ("now", "utcnow", "today")
_USUAL = re.compile(r"now|utcnow|today|\w*(time|timer|clock|perf_counter|monotonic)(_ns)?")
_ENDS = ("POP_TOP", "STORE_", "RETURN_", "YIELD_", "POP_JUMP", "JUMP_IF", "FOR_ITER", "RAISE_")

_Spot = tuple[types.CodeType, int]


class _Statement(NamedTuple):
    end: int
    """The offset of its last instruction."""
    reads: frozenset[Hashable]
    writes: frozenset[Hashable]
    calls: frozenset[str]
    """The names of what it may call only for the effect."""


@contextlib.contextmanager
def watching_clock(table: Table) -> Iterator[Callable[[], str | None]]:
    """Give a test for after the block, which names a function whose reading of the clock counts."""
    spots: set[_Spot] = set()
    callers: dict[types.CodeType, set[_Spot | None]] = {}
    outer: Any = sys.getprofile()

    def see(frame: Any, event: str, called: Any) -> None:
        if outer is not None:
            outer(frame, event, called)
        if event == "c_call" and _is_clock(called) and _is_users(frame):
            spots.add((frame.f_code, frame.f_lasti))
            while frame is not None:
                back = frame.f_back
                spot = (back.f_code, back.f_lasti) if back and _is_users(back) else None
                callers.setdefault(frame.f_code, set()).add(spot)
                frame = spot and back

    def reader() -> str | None:
        return _reaching(spots, callers, _codes(table)) if spots else None

    if not any(_leads_to_clock(slot.value) for slot in table.slots):
        yield reader
    elif outer is None or isinstance(outer, types.FunctionType):
        sys.setprofile(see)
        try:
            yield reader
        finally:
            sys.setprofile(outer)
    else:  # A profiler in C couldn't be put back, so names must do.
        spots.update(spot for code in _codes(table) for spot in _likely_spots(code))
        yield reader


def _is_users(frame: types.FrameType) -> bool:
    return not is_library(frame.f_globals.get("__name__"))


def _is_clock(value: Any) -> bool:
    if type(value) is not types.BuiltinFunctionType:
        return False
    if value.__module__ == "time":
        return value.__name__ != "sleep"
    return value.__name__ in _DATES and _leads_to_clock(value.__self__)


def _leads_to_clock(value: Any) -> bool:
    if type(value) is types.ModuleType:
        return value.__name__ in ("time", "timeit", "datetime")
    return (type(value) is type and issubclass(value, datetime.date)) or _is_clock(value)


def _codes(table: Table) -> list[types.CodeType]:
    functions = [x.value for x in table.slots if type(x.value) is types.FunctionType]
    codes = [x.__code__ for x in functions if not is_library(x.__globals__.get("__name__"))]
    for code in codes:
        codes += [x for x in code.co_consts if isinstance(x, types.CodeType)]
    return codes


def _likely_spots(code: types.CodeType) -> Iterator[_Spot]:
    steps = [x for x in dis.get_instructions(code) if x.opname not in FILLERS]
    for step, after in itertools.pairwise(steps):
        if after.opname == "CALL" and not after.arg and _USUAL.fullmatch(str(step.argval)):
            yield code, after.offset


def _reaching(
    spots: set[_Spot], callers: dict[types.CodeType, set[_Spot | None]], codes: list[types.CodeType]
) -> str | None:
    """Follow the value from name to name, in any order of the statements."""

    def at(spot: _Spot) -> tuple[types.CodeType, _Statement]:
        return spot[0], next(x for x in _statements(spot[0]) if x.end >= spot[1])

    every = {(code, x) for code in {*codes, *callers} for x in _statements(code)}
    queue, names = list(map(at, spots)), set[Hashable]()
    for code, statement in queue:
        returns_to = callers.get(code, {None}) if _RETURNED in statement.writes else set()
        if _RESULT in statement.writes or None in returns_to:
            return min(x.co_qualname for x, _ in spots)
        names |= statement.writes
        for callee in [x for x in codes if x.co_name in statement.calls]:
            count = callee.co_argcount + callee.co_kwonlyargcount
            count += (callee.co_flags & 0b1100).bit_count()  # For `*args` and `**kwargs`.
            given = set(callee.co_varnames[:count]) - {"self", "cls"}
            names |= {x if x in callee.co_cellvars else (callee, x) for x in given}
        reached = {at(x) for x in returns_to if x} | {x for x in every if x[1].reads & names}
        queue += reached.difference(queue)
    return None


@functools.lru_cache(1024)
def _statements(code: types.CodeType) -> list[_Statement]:
    steps = list(_single_steps(code))
    found: list[_Statement] = []
    reads: set[Hashable] = set()
    filled: set[Hashable] = set()
    for index, step in enumerate(steps):
        op, before = step.opname, steps[index - 1]
        name = (code, step.argval) if "FAST" in op else step.argval
        if op.startswith("LOAD") and op != "LOAD_CONST":
            is_filled = is_tally(before, [*steps[index + 1 : index + 5], *[step] * 4])
            (filled if is_filled else reads).add(name)
        elif op.startswith(_ENDS):
            calls = {x for x in reads if isinstance(x, str) and op == "POP_TOP"}
            # A value stays on the stack in `a, b = f()` and in `(a := f())`.
            stays = before.opname == "COPY" or steps[(index + 1) % len(steps)].opname[:5] == "STORE"
            left: set[Hashable] = {(code, index)} if stays and op.startswith("STORE") else set()
            writes = frozenset(filled | left | _written(op, name, filled))
            found.append(_Statement(step.offset, frozenset(reads), writes, frozenset(calls)))
            reads, filled = left, set()
    return found


def _written(op: str, name: Hashable, filled: set[Hashable]) -> set[Hashable]:
    if op == "POP_TOP" or (op == "STORE_SUBSCR" and filled):
        return set()
    if op.startswith("STORE") and op not in ("STORE_SUBSCR", "STORE_SLICE"):
        return {name}
    return {_RETURNED if op.startswith("RETURN") else _RESULT}


def _single_steps(code: types.CodeType) -> Iterator[dis.Instruction]:
    """Python 3.13 joins some pairs of loads and stores."""
    for step in dis.get_instructions(code):
        if len(ops := re.findall(r"(?:LOAD|STORE)_FAST", step.opname)) == 2:
            yield from [step._replace(opname=op, argval=x) for op, x in zip(ops, step.argval)]
        elif step.opname not in FILLERS:
            yield step
