"""A manifest's steps, followed and cut into submissions of a bounded length. It needs no Vulkan."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ridgefuse.ir.manifest import If, Manifest, Repeat, Run, Step, While
from ridgefuse.runtime.words import RunFault

# Metal's buffer of timestamps holds 4,096, and the submissions of a timed run are those of any other.
MAX_DISPATCHES_PER_SUBMISSION = 2048

# What follows a submission: another at once, the host's reading of a word, or nothing.
Then = Literal["more", "read", "end"]


class Piece(NamedTuple):
    """A range of a dispatch's workgroups. Most dispatches have only one."""

    dispatch: int
    number: int


@dataclass(frozen=True, eq=False)
class Part:
    """As much of a Run as always goes into one submission. It is one command buffer."""

    pieces: tuple[Piece, ...]
    submit: bool  # it starts a new submission
    share: float  # of the time that one may take


def nested(steps: Iterable[Step]) -> Iterator[Step]:
    """These steps and all those within them."""
    for step in steps:
        yield step
        if not isinstance(step, Run):
            yield from nested((*step.then, *step.otherwise) if isinstance(step, If) else step.body)


def _parts(manifest: Manifest, run: Run) -> list[Part]:
    groups: list[tuple[list[Piece], bool]] = []
    for index in range(run.first, run.first + run.count):
        dispatch = manifest.dispatches[index]
        for number in range(dispatch.pieces):
            submit = dispatch.submit or number > 0
            if submit or not groups or len(groups[-1][0]) >= MAX_DISPATCHES_PER_SUBMISSION:
                groups.append(([], submit))
            groups[-1][0].append(Piece(index, number))
    return [Part(tuple(pieces), submit, run.share) for pieces, submit in groups]


class Steps:
    def __init__(self, manifest: Manifest) -> None:
        self._steps = manifest.steps or (Run(0, len(manifest.dispatches)),)
        self._parts = {run: _parts(manifest, run) for run in nested(self._steps) if isinstance(run, Run)}
        self.parts = [part for parts in self._parts.values() for part in parts]
        longest = max((len(part.pieces) for part in self.parts), default=0)
        self.most_pieces = MAX_DISPATCHES_PER_SUBMISSION if manifest.steps else longest  # in one submission

    def submissions(
        self, dimensions: Mapping[int, int], read: Callable[[int], int]
    ) -> Iterator[tuple[list[Part], Then]]:
        """After one that comes with "read", `read` must give the words of the sizes buffer that it left."""
        held: list[Part] = []
        count, share, fresh = 0, 0.0, False

        def word(offset: int) -> int:
            return dimensions[offset] if offset in dimensions else read(offset)

        for item in self._walk(self._steps, word):
            if isinstance(item, Part):
                count, share = count + len(item.pieces), share + item.share
                if held and (item.submit or share > 1 or count > MAX_DISPATCHES_PER_SUBMISSION):
                    yield held, "more"
                    held, count, share = [], len(item.pieces), item.share
                held.append(item)
                fresh = False
            elif not fresh and item not in dimensions:
                yield held, "read"
                held, count, share, fresh = [], 0, 0.0, True
        yield held, "end"

    def _walk(self, steps: Iterable[Step], word: Callable[[int], int]) -> Iterator[Part | int]:
        """The parts in order, and the offset of each word before it is read."""
        for step in steps:
            if isinstance(step, Run):
                yield from self._parts[step]
            elif isinstance(step, If):
                yield step.condition
                yield from self._walk(step.then if word(step.condition) else step.otherwise, word)
            elif isinstance(step, Repeat):
                yield from self._repeat(step, word)
            else:
                yield from self._while(step, word)

    def _repeat(self, step: Repeat, word: Callable[[int], int]) -> Iterator[Part | int]:
        trips = step.trips
        if step.live is not None:
            yield step.live
            if (trips := word(step.live)) > step.trips:
                raise RunFault(f"a loop needs {trips:,} trips, and was compiled for at most {step.trips:,}")
        if all(isinstance(each, Run) for each in step.body):
            parts = list(self._walk(step.body, word))
            for _ in range(trips if parts else 0):
                yield from parts
        else:
            for _ in range(trips):
                yield from self._walk(step.body, word)

    def _while(self, step: While, word: Callable[[int], int]) -> Iterator[Part | int]:
        for trip in range(step.most_trips + 1):
            yield step.condition
            if not word(step.condition):
                return
            if trip < step.most_trips:
                yield from self._walk(step.body, word)
        raise RunFault(step.message)
