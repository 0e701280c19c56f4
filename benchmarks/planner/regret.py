"""What the shortlist loses: each zoo kernel's chosen schedule, beside the best of all that are offered.

    python -m benchmarks regret TARGET [MODEL ...] [--precision fp16] [--within FACTOR]

Both are priced by the cost model, so no device is needed.
"""

import argparse
import math
import sys
from contextlib import suppress

import ridgefuse as rf
from models.catalog import BENCHMARKED, ZOO
from ridgefuse.codegen.loops.nest import nest_of
from ridgefuse.codegen.refusal import Refused
from ridgefuse.passes.plan import KernelPlan
from ridgefuse.passes.tiling.pricing import Priced
from ridgefuse.passes.tiling.search import Choice, Tiler
from ridgefuse.passes.tiling.shortlist.rough import UNFIT

MOST_REGRET = 0.02


def best_of_all(kernel: Priced, tiler: Tiler, within: float) -> Choice:
    """Of those that the device can take, and whose rough time is `within` so many times the best's."""
    nest, best, first_ms = nest_of(kernel.group.kernel, kernel.layouts), kernel.choice, None
    for rough_ms, schedule in tiler.ranked(nest):
        first_ms = first_ms or rough_ms
        if rough_ms > min(within, UNFIT / 10) * first_ms:
            break
        with suppress(Refused):
            best = min(best, tiler.price(nest, schedule), key=lambda choice: choice.estimate.ms)
    return best


def losses(plan: KernelPlan, tiler: Tiler, within: float, known: dict) -> list[tuple[Priced, Choice]]:
    for kernel in plan.kernels:
        if (key := (kernel.group.kernel, kernel.layouts)) not in known:
            known[key] = best_of_all(kernel, tiler, within)
    return [(kernel, known[kernel.group.kernel, kernel.layouts]) for kernel in plan.kernels]


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("target")
    parser.add_argument("models", nargs="*", default=list(BENCHMARKED))
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--within", type=float, default=math.inf, help="build only those roughly this near")
    parser.add_argument("--worst", type=int, default=0, help="also show this many kernels of each model")
    options, known, regrets = parser.parse_args(arguments), {}, []
    for name in options.models:
        entry = ZOO[name]
        plan = rf.plan(entry.path, options.target, dims=entry.dims, precision=options.precision)._planned.plan
        pairs = losses(plan, Tiler(plan.target, half_sums=options.precision == "fp16"), options.within, known)
        regrets.append(sum(kernel.ms for kernel, _ in pairs) / sum(best.estimate.ms for _, best in pairs) - 1)
        print(f"{name:16} {regrets[-1]:6.1%}", flush=True)
        distinct = {kernel.choice: best for kernel, best in pairs}
        for chosen in sorted(distinct, key=lambda c: distinct[c].estimate.ms - c.estimate.ms)[
            : options.worst
        ]:
            for choice in (chosen, distinct[chosen]):
                terms = sorted(choice.estimate.issue_terms_ms.items(), key=lambda term: -term[1])[:6]
                print(f"    {choice.estimate.ms:.4f} ms  {choice.schedule} ({choice.counts.invocations})")
                print(f"        {', '.join(f'{kind} {ms:.4f}' for kind, ms in terms)}")
    mean = sum(regrets) / len(regrets)
    print(f"predicted for {options.target}: mean regret {mean:.1%}, worst {max(regrets):.1%}")
    return int(mean > MOST_REGRET)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
