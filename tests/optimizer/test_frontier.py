import math
from itertools import product

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ridgefuse.optimizer.frontier import Frontier

OPTION = st.tuples(st.integers(1, 50).map(lambda n: n / 100), st.integers(1, 20).map(float))


@given(st.lists(st.lists(OPTION, max_size=3), min_size=1, max_size=4), st.floats(0, 1))
def test_no_combination_within_a_budget_saves_more(options, budget):
    frontier = Frontier.of(options)
    combinations = product(*([(0, 0), *each] for each in options))
    totals = [(math.hypot(*(e for e, _ in each)), sum(ms for _, ms in each)) for each in combinations]
    point = np.searchsorted(frontier.errors, budget + 1e-9, "right") - 1
    picked = [each[pick] for each, pick in zip(options, frontier.picks[point], strict=True) if pick >= 0]
    assert sum(ms for _, ms in picked) == max(ms for error, ms in totals if error <= budget + 1e-9)
    assert math.hypot(*(error for error, _ in picked)) <= budget + 1e-9
