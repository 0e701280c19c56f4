"""Rough times for a sequence: each step's best schedule for one unit, and as many waves as its rows need."""

from __future__ import annotations

from dataclasses import replace
from itertools import product

from msgspec import structs

from ridgefuse.codegen.loops.nest import Nest
from ridgefuse.codegen.skeletons.schedule import Forms, SequenceSchedule
from ridgefuse.codegen.skeletons.sequence import rows_of, steps_of
from ridgefuse.ir.index import ZERO
from ridgefuse.passes.tiling.shortlist.rough import Ranking
from ridgefuse.passes.tiling.shortlist.tiles import ranked_tiles
from ridgefuse.target.schema import Target

_ROWS, _SHARES, _INVOCATIONS = (1, 4, 7, 16), (1, 4), (1024, 256)


def ranked_sequences(nest: Nest, target: Target, forms: Forms) -> Ranking:
    rows, limits, found = rows_of(nest), target.device.limits, []
    one_unit = structs.replace(target, machine=structs.replace(target.machine, units=1))
    forms = Forms(forms.varying, forms.varying, False, forms.wide)
    for taken in (taken for taken in _ROWS if rows % taken == 0):
        steps = steps_of(nest, rows, taken, ZERO)
        if 4 * sum(step.outputs[0].memory.size for step in steps[:-1]) > min(
            limits.shared_bytes, limits.binding_bytes
        ):
            break
        # With all axes over its invocations, a step suits a workgroup of any size.
        best = [
            next(pair for pair in ranked_tiles(step, one_unit, forms) if not pair[1].groups) for step in steps
        ]
        sizes = dict.fromkeys(min(size, limits.invocations) for size in _INVOCATIONS)
        for shares, invocations in product(_SHARES, sizes):
            waves = -(-rows // taken * shares // target.machine.units)
            rough_ms = waves * (sum(ms for ms, _ in best[:-1]) + best[-1][0] / shares)
            own = tuple(replace(each, invocations=invocations, groups_inside=False) for _, each in best)
            found.append((rough_ms, SequenceSchedule(taken, shares, own, forms)))
    return iter(sorted(found, key=lambda pair: pair[0]))
