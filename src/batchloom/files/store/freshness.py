"""Whether a disk cache holds what its plan would give now."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import zip_longest
from typing import Any

import numpy as np

from batchloom.blocks.block import Effort, Stage
from batchloom.blocks.scope import Scope
from batchloom.files.store import version_1
from batchloom.files.store.digest import data_parts, digest
from batchloom.files.store.fingerprint import Fingerprint
from batchloom.files.store.opened_files import ABSENT, Versions, named_files, state_of
from batchloom.plan.chunks import Chunk
from batchloom.plan.facts import Access, By, Gives
from batchloom.plan.graph import nodes
from batchloom.plan.node import FREE_IF_LAST, Node, Source, Unknown
from batchloom.plan.ops.cache import COLLECT, Filled
from batchloom.plan.ops.slice import Slice
from batchloom.plan.positions import Positions
from batchloom.plan.signature import options
from batchloom.plan.walk import Aside, Walk

PROBES = 3
"""How many samples are computed again to check a file."""
_changed_here: dict[tuple[str, str], int | None] = {}
"""By the plan's fingerprint and their paths, what its code has changed by running in this process; and their ids."""


class Freshness:
    def __init__(self, plan: Node, key: str | None, walk: Walk, plan_of: Callable[[Any], Node | None]) -> None:
        self.plan, self.key, self.plan_of = plan, key, plan_of
        self.walk = walk._replace(runner=Aside(), size=PROBES, peeking=True)
        self.sources = [each for each in nodes(plan) if isinstance(each, Source)]
        self.caches = [each for each in nodes(plan) if each.facts.access is Access.STORED]
        self.just_written = False
        self.doubt: str | None = None
        """Why a file that may be fresh is not taken."""

    def accepts(self, index: dict[str, Any]) -> bool:
        if index["version"] == 1:
            return bool(index["fingerprint"] == version_1.fingerprint(self.plan, self.key))
        if index["fingerprint"] != self._fingerprint or any(
            state_of(name) != tuple(was) for name, *was in index["files"]
        ):
            return False
        if self.key is not None:
            pairs = zip_longest(index["samples"], self._source_samples())
            return all(None in pair or pair[0] == pair[1] for pair in pairs)
        code = self._code()
        ignored = tuple(f"{path}." for path in index["changed"] if self.just_written or self._has_changed(code, path))
        now, stored = (
            {path: value for path, value in parts.items() if not f"{path}.".startswith(ignored)}
            for parts in (code.parts, index["code"])
        )
        if now != stored:
            return False
        self._note_changes(code, index["changed"])
        unseen = (
            f"{path.rpartition('.')[2]} may change unseen, as {why}"
            for path, why in code.unknown.items()
            if path in now
        )
        self.doubt = None if self.just_written else next(iter([*self._doubts(), *unseen]), None)
        return self.doubt is None

    def _has_changed(self, code: Fingerprint, path: str) -> bool:
        """Whether this very thing has been changed by running the code, as a counter or a growing vocabulary is."""
        return _changed_here.get((self._fingerprint, path), 0) == code.containers.get(path)

    def _note_changes(self, code: Fingerprint, paths: Iterable[str]) -> None:
        _changed_here.update({(self._fingerprint, path): code.containers.get(path) for path in paths})

    def agrees(self, index: dict[str, Any], filled: Filled) -> bool:
        """Whether a few samples are as they would be now."""
        if self.key is not None:
            return True
        numbers, fresh = self._probes(self.plan, filled.size)
        cached = list(COLLECT(filled.read(numbers), Scope()).column.samples()) if len(numbers) else []
        return _of_data(cached) == _of_data(fresh)

    def before(self) -> dict[str, Any]:
        """What must be noted before the cache is filled."""
        if self.key is None:
            return {"fingerprint": self._fingerprint, "code": self._code().parts}
        pairs = zip_longest(self._source_samples(), self._source_samples())  # a source may draw at random
        return {"fingerprint": self._fingerprint, "samples": [one if one == again else None for one, again in pairs]}

    def run_here(self, size: int) -> None:
        """After a fill on workers: let the code change in this process whatever it changes by running."""
        if self.key is None and not any(self._doubts()):
            self._probes(self.plan, size)

    def after(self, before: dict[str, Any], opened: Versions) -> dict[str, Any]:
        """The notes for the file."""
        if self.key is not None:
            return {**before, "files": []}
        after, code = self._code(), before["code"]
        changed = sorted(path for path in code.keys() | after.parts.keys() if code.get(path) != after.parts.get(path))
        self._note_changes(after, changed)
        opened = {file: state_of(file) for each in self.caches if (file := getattr(each, "file", None))} | opened
        for source in self.sources:
            if source.traits.indexed and isinstance(source.length(), int) and not _runs_code(source):
                opened = named_files(source, self.walk) | opened
        inputs = {name: was for name, was in opened.items() if was and (was == ABSENT) == (state_of(name) == ABSENT)}
        return {**before, "changed": changed, "files": [[name, *was] for name, was in inputs.items()]}

    @cached_property
    def _fingerprint(self) -> str:
        """That of the operations, their options and the sources' data; not of any code."""
        return _of_data(
            [self.key, *(getattr(each, "key", None) for each in self.caches), *map(_described, nodes(self.plan))]
        )

    def _code(self) -> Fingerprint:
        def expand(value: Any) -> dict[str, Any] | None:
            plan = self.plan_of(value)
            return None if plan is None else {"plan": _of_data(list(map(_described, nodes(plan)))), **_functions(plan)}

        return Fingerprint(_functions(self.plan), expand)

    def _doubts(self) -> Iterator[str]:
        for each in nodes(self.plan):
            access, gives, order, *_ = each.facts
            if access is Access.FROM_THE_START or (gives is Gives.NEW and By.DATA in order and not each.stages()):
                yield f"its {each.kind} may read anything"
            elif isinstance(each, Source) and isinstance(content := each.content(), Unknown):
                yield content.reason
            elif each in self.caches and not hasattr(each, "file") and any(map(_runs_code, nodes(each))):
                yield "the code before its cache() in memory may have read any file"

    def _source_samples(self) -> list[str | None]:
        """A digest for each source, or None for one that cannot be read now, for which the key then stands."""
        found: list[str | None] = []
        for source in self.sources:
            size, samples = length if isinstance(length := source.length(), int) else PROBES, []
            with suppress(OSError):
                samples = self._probes(source, size)[1]
            found.append(_of_data(samples) if samples else None)
        return found

    def _probes(self, plan: Node, size: int) -> tuple[Any, list[Any]]:
        """A few positions among the `size` of `plan`, and its samples there."""
        if plan.traits.indexed and size:
            numbers = np.unique(np.linspace(0, size - 1, PROBES).astype(np.int64))
            chunks: Iterator[Chunk] = iter([Chunk(plan.read(Positions(numbers)), int)])
        else:
            numbers, chunks = np.arange(min(PROBES, size)), Slice(plan, stop=PROBES).chunks(self.walk, None)
        results = [made for _, made in self.walk.runner.each(COLLECT, chunks, 1)]
        return numbers, [sample for made in results for sample in made.column.samples()]


def _runs_code(each: Node) -> bool:
    return any(stage.effort > Effort.GATHER for stage in each.stages())


def _described(each: Node) -> Any:
    content = each.content() if isinstance(each, Source) else None
    length = each.length() if isinstance(each, Source) else None
    seed = getattr(each, "seed", None) if By.SEED in each.facts.order else None
    keys = getattr(getattr(each, "layout", None), "keys", None)
    settings = [stage.settings() for stage in each.stages()]
    return each.kind, len(each.parents), options(each, FREE_IF_LAST), seed, length, content, keys, settings


def _functions(plan: Node) -> dict[str, Any]:
    """The callables among the nodes' fields and settings, under names that are the same in every run."""
    found: list[Any] = []
    for each in nodes(plan):
        settings = [stage.settings() for stage in each.stages()]
        content = each.content() if isinstance(each, Source) else None
        for value in (*settings, *options(each, FREE_IF_LAST), getattr(each, "fn", None), content):
            found += filter(callable, value if type(value) is tuple else [value])
    return {f"function {number}": value for number, value in enumerate(found)}


def _of_data(value: Any) -> str:
    """Functions and classes all count as the same."""
    return digest(value, _data_parts)


def _data_parts(value: Any) -> Any:
    if (parts := data_parts(value)) is not None or callable(value):
        return parts or ()
    if isinstance(value, Stage):
        return [value.settings()]
    text = repr(value)
    return type(value).__name__, getattr(value, "__dict__", None) if " at 0x" in text else text
