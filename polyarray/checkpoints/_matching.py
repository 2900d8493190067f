"""Pairs what a file holds with the places of `like`, or lists every difference."""

import functools
from typing import Any

from polyarray._errors import CheckpointError, Path, Problem, format_problems
from polyarray._tree import FROZEN, MAX_DEPTH, Container, model_ties
from polyarray.backend import Backend, ModelState, owner
from polyarray.checkpoints._classes import ClassFinder, NeedsLike, needs_like
from polyarray.checkpoints._code import holds_variables, is_code
from polyarray.checkpoints._file import corrupt
from polyarray.checkpoints._format import ATTRIBUTED, BUILT_IN, KEYED, MODULES, OPAQUE, tensor_name
from polyarray.checkpoints._names import Names, Rename, near
from polyarray.checkpoints._opening import ABSENT, held, kind_of, opened, value_of
from polyarray.checkpoints._plan import ALL, VALUES, Plan, Scope
from polyarray.checkpoints._read import ARRAYS, VARIABLES, Entry, distrusting
from polyarray.checkpoints._tensors import Tensors
from polyarray.checkpoints._weights import join_ties, misfit
from polyarray.state import Inventory, Variable

_POSITIONAL = ("list", "tuple", "sequence", "deque", "registered")


class Matcher:
    def __init__(
        self, tensors: Tensors, classes: ClassFinder, version: int, rename: Rename, partial: bool
    ) -> None:
        self._tensors, self._classes, self.version = tensors, classes, version
        self._rename, self._partial = rename, partial
        self.is_whole = version >= 3 and rename is None and not partial
        """Whether the file alone says what is shared and what is frozen."""
        self.plans: dict[Any, Plan] = {}
        """Each container and model, under the `id` of its entry's fields and that of `like`'s."""
        self.arrays: list[Plan] = []
        self.extras: list[Plan] = []
        self.models: list[ModelState] = []
        self.notes: list[Problem] = []
        self._blind: set[Plan] = set()
        """The containers that were planned with no counterpart in `like`."""
        self._used: set[int] = set()
        self._repeats: list[str] = []
        """The names under which a model that is a tree repeats one of its variables."""
        self._missing: list[Plan] = []
        """What `like` needs and the file lacks, other than arrays."""
        self._has_match, self._has_leftovers = False, not self.is_whole

    @functools.cached_property
    def _names(self) -> Names:
        return Names(self._root, self._rename, self.version >= 3)

    def match(self, root: Entry, like: Any) -> Plan:
        self._root = root
        if like is ABSENT:
            return self._visit(root, like, (), Scope())
        first = None if self.version < 3 else root if self._rename is None else self._names.root
        plan = self._visit(first, like, (), Scope(may_lack=VALUES * (self.version == 0)))
        found = [(x, misfit(x, self._tensors, self.is_whole)) for x in self.arrays]
        untied = join_ties(self.arrays, self.extras, self._tensors)
        found += [(x, None) for x in self._missing]
        lacking = [x for x, _ in found if x.entry is None and x.scope.may_lack < ALL]
        leaves = [x for x in self._names.leaves if not x[1].is_code] if self._has_leftovers else []
        if self._partial and lacking and not self._has_match:
            hint = near(tensor_name(lacking[0].path), self._names.asked)
            raise CheckpointError(f"none of its names is one that like has{hint}; use rename=")
        problems = [
            Problem(path, "in the file, but not in like")
            for path, entry in leaves
            if id(entry.fields) not in self._used
            and not tensor_name(path).startswith(tuple(self._repeats))
        ]
        problems += [Problem(x.path, text) for x, text in found if text]
        problems += [Problem(x.path, "missing from the file") for x in lacking if not self._partial]
        if problems + untied:
            raise CheckpointError(format_problems("matching it to like", problems + untied))
        return plan

    def _find(self, path: Path, scope: Scope) -> tuple[Entry | None, Scope]:
        self._has_leftovers = True
        is_dropped = tensor_name(path) in self._names.dropped
        return self._names.find(path), scope.lacking(VALUES * is_dropped)

    def _visit(self, entry: Entry | None, old: Any, path: Path, scope: Scope) -> Plan:
        if len(path) > MAX_DEPTH + 1:
            raise corrupt(f"it is nested more than {MAX_DEPTH} levels deep")
        if entry is None and (path or not opened(old)):  # A tensor may have the root's name.
            entry, scope = self._find(path, scope)
        if entry and entry.is_json and (scope.is_guess or old is ABSENT):
            self._used.add(id(entry.fields))  # The quick way through a long list of numbers.
            return Plan(entry, ABSENT, path, scope)
        if entry and "skipped" in entry.fields and old is not ABSENT and not scope.is_guess:
            entry, scope = None, scope.lacking(ALL)
        found = held(old)
        if found and scope.is_guess:
            found, old = None, ABSENT
        is_likes = entry is None or found or not (self.is_whole or scope.is_guess or old is ABSENT)
        key = (entry and id(entry.fields), id(old) if is_likes else None)
        part, plan = None if found else opened(old), self.plans.get(key)
        # What is shared is planned again, if `like` has it here and lacked it where it came first.
        if plan and not (part and not scope.is_guess and plan in self._blind):
            return plan
        plan = plan or Plan(entry, old, path, scope)
        plan.old, plan.path, plan.scope = old, path, scope
        is_container = entry and entry.kind and not self._is_weight(old, scope)
        is_kept = part and not is_container and (not entry or self._has_weights(old, scope))
        if found or is_container or is_kept:
            self.plans[key] = plan
            (self._blind.add if scope.is_guess or not part else self._blind.discard)(plan)
            self.plans.setdefault(None if scope.is_guess else id(old), plan)
        if entry and (found or is_container or ("id" in entry.fields and not entry.is_code)):
            self.plans.setdefault(id(entry.fields), plan)
        if found:
            self._model(plan, *found)
        elif entry and is_container:
            self._container(plan, entry, part)
        elif part and is_kept:
            self._kept(plan, part)
        else:
            self._leaf(plan)
        return plan

    def _is_weight(self, old: Any, scope: Scope) -> bool:
        is_array = scope.weights == ARRAYS and owner(type(old)) is not None
        return not scope.is_guess and (is_array or isinstance(old, Variable))

    def _has_weights(self, old: Any, scope: Scope) -> bool:
        if scope.is_guess:
            return False
        found = Inventory(old)
        is_any = any(self._is_weight(x, scope) for x in found.leaves)
        return is_any or bool(found.models) or holds_variables(old)

    def _leaf(self, plan: Plan) -> None:
        if plan.entry and (plan.entry.parts or plan.entry.kind or "trains" in plan.entry.fields):
            self._has_leftovers = True
            plan.entry = plan.entry if plan.entry.is_code else None
        if plan.entry:
            self._used.add(id(plan.entry.fields))
            self._has_match |= not (plan.scope.is_guess or plan.entry.is_code)
        plan.backend = plan.backend or owner(type(plan.array))
        if plan.scope.is_guess:
            return
        if plan.backend or isinstance(plan.old, Variable) or "tensor" in _fields(plan.entry):
            self.arrays.append(plan)
        elif not (plan.entry or plan.scope.may_lack or is_code(plan.old)):
            self._missing.append(plan)

    def _kept(self, plan: Plan, part: Container) -> None:
        """Plan a container of `like`'s that the file lacks, though it may have the names inside."""
        plan.entry, scope = None, plan.scope.inside(part.kind)
        if self.version < 3:  # Such a file holds no more than a nest's leaves.
            scope = scope.lacking(VALUES * (part.kind in (*MODULES, *OPAQUE)))
        if part.kind in OPAQUE and scope.may_lack:
            scope = scope.lacking(ALL)
            if not holds_variables(plan.old):
                return
        if not part.children and any(True for _ in model_ties(Inventory(plan.old).node)):
            self._repeats.append(f"{tensor_name(plan.path)}.")
        children = []
        for key, child in zip(part.steps, part.children):
            inner = scope.lacking(ALL * (key == FROZEN))
            children.append((key, self._visit(None, child, (*plan.path, key), inner)))
        if part.kind in KEYED:
            children = [children[index] for index in part.order or ()]
        self._fill(plan, part, children, part, {})

    def _container(self, plan: Plan, entry: Entry, part: Container | None) -> None:
        self._used.add(id(entry.fields))
        self._has_match |= bool(plan.path) and not plan.scope.is_guess
        kind, cls = self._class(plan, entry, part)
        scope, parts, path = plan.scope.inside(kind), list(entry.parts), plan.path
        olds = dict(zip(part.steps, part.children)) if part else {}
        if not (part and cls is part.cls):
            scope, part = scope._replace(is_guess=plan.old is not ABSENT or scope.is_guess), None
        elif self.is_whole:
            olds.pop(FROZEN, None)
        elif kind in MODULES:
            self._used |= {id(x.fields) for key, x in parts if key == FROZEN}
            parts = [(key, x) for key, x in parts if key != FROZEN]
        keys, template = {key for key, _ in parts}, next(reversed(olds.values()), ABSENT)
        is_record = (
            keys != olds.keys() and not scope.is_guess and self._is_record(plan, entry, kind)
        )
        if part and is_record and kind in (*_POSITIONAL, "namedtuple", "foreign"):
            self._has_leftovers = True
            return self._kept(plan, part)
        if keys != olds.keys() and kind in _POSITIONAL:
            scope = scope._replace(weights=VARIABLES, is_shifted=True)
        kept = [
            (key, self._visit(None, old, (*path, key), scope.lacking(ALL * (key == FROZEN))))
            for key, old in olds.items()
            if key not in keys and (is_record or self._keeps(kind, old, (*path, key), scope))
        ]
        children, guess = [], scope._replace(is_guess=True, is_shifted=True)
        for index, (key, child) in enumerate(parts):
            is_skipped = "skipped" in child.fields and kind in (*KEYED, *MODULES, "plain")
            if key in olds and not (is_skipped and scope.is_guess):
                # A framework's container may repeat a key.
                is_aligned = part and part.keys and part.keys[index : index + 1] == (key,)
                old = part.children[index] if part and is_aligned else olds[key]
                children.append((key, self._visit(child, old, (*path, key), scope)))
            elif part and is_record and not self._is_new_data(child, scope):
                self._has_leftovers = True
            elif not is_skipped:
                old = ABSENT if kind in ATTRIBUTED or is_record else template
                children.append((key, self._visit(child, old, (*path, key), guess)))
        order = tuple(entry.fields["order"]) if "order" in entry.fields else None
        saved = Container(kind, cls, (), None, order, part.data if part else ABSENT)
        return self._fill(plan, saved, children + kept, part, dict(entry.own))

    def _is_new_data(self, entry: Entry, scope: Scope) -> bool:
        """Tell whether what only the file has is something that the run added as it went."""
        is_elsewhere = id(entry.fields) in self._used and "id" not in entry.fields
        is_weight = entry.weights >= scope.weights and not ("id" in entry.fields and self.is_whole)
        return not (
            is_elsewhere or is_weight or entry.is_pruned or (entry.is_code and not entry.inner)
        )

    def _is_record(self, plan: Plan, entry: Entry, kind: str) -> bool:
        """Tell a container whose keys are part of the program from one whose keys are data."""
        if plan.old is ABSENT or (kind in _POSITIONAL and entry.kind in _POSITIONAL):
            return entry.is_pruned
        is_named = kind in (*ATTRIBUTED, "namedtuple", *_POSITIONAL) or entry.is_pruned
        return is_named or self._has_weights(plan.old, plan.scope.inside(kind))

    def _keeps(self, kind: str, old: Any, path: Path, scope: Scope) -> bool:
        """Tell whether an item that the file's container lacks stays in the result."""
        if scope.is_guess:
            return False
        if self._rename is not None and self._names.find(path):
            return True
        return self._partial and (
            kind in KEYED or self._has_weights(old, scope._replace(weights=ARRAYS))
        )

    def _fill(
        self, plan: Plan, part: Container, children: Any, own: Container | None, saved: Any
    ) -> None:
        olds, scope = (own and own.attributes) or {}, plan.scope.inside("plain").lacking(ALL)
        attributes = {
            name: self._visit(saved.get(name), olds.get(name, ABSENT), (*plan.path, name), scope)
            for name in (saved if self.is_whole and plan.entry else {**olds, **saved})
            if name in olds or "skipped" not in saved[name].fields
        }
        keys, plans = zip(*children) if children else ((), ())
        order = tuple(range(len(keys))) if part.kind in KEYED else part.order
        names = None if part.kind in _POSITIONAL else keys
        plan.part = Container(part.kind, part.cls, plans, names, order, part.data, attributes)

    def _class(self, plan: Plan, entry: Entry, part: Container | None) -> tuple[str, Any]:
        """Take the class of `like`'s container, unless that is data which took another form."""
        kind, name = str(entry.kind), entry.fields.get("class")
        if part and part.cls.__qualname__ == (name or kind).rpartition(":")[2]:
            return part.kind, part.cls
        own = None if plan.scope.is_guess else part
        is_alike = own and (own.kind in _POSITIONAL) == (kind in _POSITIONAL)
        if own and ((is_alike and not plan.path) or self._has_weights(plan.old, plan.scope)):
            return own.kind, own.cls
        try:
            with distrusting(plan.path):
                cls = BUILT_IN[kind] if name is None else self._classes.find(name)
                if kind_of(cls) != kind:
                    raise needs_like(f"{name} was saved as a {kind} container, and is not one now;")
        except NeedsLike:
            if not (own and is_alike):
                raise
            return own.kind, own.cls
        return kind, cls

    def _model(self, plan: Plan, backend: Backend, state: ModelState) -> None:
        saved, entry = dict(plan.entry.parts if plan.entry else ()), plan.entry
        is_listed = self.is_whole and "model" in _fields(entry)
        needed = {**state.variables, **state.extras}
        self._has_leftovers |= not (is_listed and saved.keys() <= needed.keys())
        if entry and "tensor" not in entry.fields:
            self._used.add(id(entry.fields))
        plan.entry = None
        self.models.append(state)
        for name, native in {**state.unsaved, **needed}.items():
            path, found, scope = (*plan.path, name), saved.get(name), plan.scope
            if not (found or is_listed):
                found, scope = self._find(path, scope)
            if "skipped" in _fields(found):
                found, scope = None, scope.lacking(ALL)
            elif name in state.optional or name not in needed:
                scope = scope.lacking(ALL)
            if name not in state.extras:
                self._leaf(Plan(found, value_of(native), path, scope, None, backend, native))
            elif found:
                self._used.add(id(found.fields))
                self._has_match = True
                inner = Scope(is_guess=True, extra_of=backend)
                value = self._visit(found.inner or found, native.value, path, inner)
                self.extras.append(Plan(found, native, path, scope, backend=backend, native=value))
            else:
                self.extras.append(lacking := Plan(None, native, path, scope, backend=backend))
                if self.version in (1, 2) and not self._partial:
                    self.notes.append(Problem(path, "missing from the file, so like keeps its own"))
                elif scope.may_lack < (VALUES if self.version else ALL):
                    self._missing.append(lacking)


def _fields(entry: Entry | None) -> dict[str, Any]:
    return entry.fields if entry else {}
