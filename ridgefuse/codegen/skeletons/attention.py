"""The attention skeleton: scores, an online softmax and the weighted sum, with no score ever stored.

An invocation keeps a few queries' rows of results in registers. For each step over the keys it works
out the scores, raises the running peak, and rescales what it has summed so far.
"""

from __future__ import annotations

import math

from ridgefuse.codegen.loops.builder import looped, slot_of
from ridgefuse.codegen.loops.nest import Nest
from ridgefuse.codegen.loops.reductions import Sweep, headroom
from ridgefuse.codegen.skeletons.register_tile import Tiled, padded
from ridgefuse.codegen.skeletons.schedule import Schedule
from ridgefuse.ir.expr import Expr, const, op, substituter
from ridgefuse.ir.index import Var
from ridgefuse.ir.program import Program
from ridgefuse.ir.softmax import LOWEST
from ridgefuse.ir.statements import Assign
from ridgefuse.ir.values import Fold, Register
from ridgefuse.target.device import DeviceInfo


def build_attention(nest: Nest, schedule: Schedule, device: DeviceInfo) -> Program:
    return OnlineTiled(nest, schedule, device).build()


class OnlineTiled(Tiled):
    def sweep(self, sweep: Sweep, unroll: tuple[int, ...], number: int) -> None:
        if not sweep.online:
            super().sweep(sweep, unroll, number)
            return
        highest, summed, weighted = sweep.reductions
        rows, tile = (sum(self.tile_of(reduction), ()) for reduction in (highest, weighted))
        columns = tuple(var for var in tile if var not in rows)

        def register(name: str, over: tuple[Var, ...], within: Var | None = None) -> Register:
            return Register(name, slot_of(over), "float32", within)

        peak, total = register(highest.result.name, rows), register(summed.result.name, rows)
        mixed = register(weighted.result.name, tile)
        # A finite start keeps -inf - -inf away while every key so far is masked.
        self.body.append(Assign(rows, peak, const(LOWEST, "float32")))
        self.body += [
            Assign(over, sums, const(0, "float32")) for over, sums in ((rows, total), (tile, mixed))
        ]

        for loops, steps, indices in self.passes(sweep, unroll, number, joined=True):
            place, trip = substituter(indices), loops[-1]
            old, new = register(peak.name, rows, trip), register(f"{peak.name}_next", rows, trip)
            scoring, mixing = (*steps, *rows), (*steps, *columns, *rows)
            score = register(f"score{number}", scoring, trip)
            scored = padded(place(highest.body), sweep, indices, const(-math.inf, "float32"))
            value = padded(place(weighted.factors[1]), sweep, indices, const(0, "float32"))
            weight, shrink = op("exp", score - new), op("exp", old - new)
            share = weight * headroom(sweep.length)
            self.body += looped(
                loops,
                [
                    Assign(scoring, score, self.lower(scored, loops, scoring)),
                    Assign(rows, new, op("max", old, Fold("max", steps, score) if steps else score)),
                    Assign(rows, total, shrink, "mul"),
                    Assign(tile, mixed, shrink, "mul"),
                    Assign(scoring, total, weight, "add"),
                    Assign(mixing, mixed, share * self.lower(value, loops, mixing), "add"),
                    Assign(rows, peak, new),
                ],
            )

        overall: Expr = self.total(peak, "max", rows)
        self.registers[highest.result] = overall
        for reduction, sums, over in ((summed, total, rows), (weighted, mixed, tile)):
            if overall is not peak:
                self.body.append(Assign(over, sums, op("exp", peak - overall), "mul"))
            self.registers[reduction.result] = self.total(sums, "add", over)
