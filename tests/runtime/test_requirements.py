import msgspec
import pytest

from ridgefuse.ir.manifest import Repeat
from ridgefuse.runtime import unmet
from ridgefuse.target.builtin import builtin_names, builtin_target
from ridgefuse.target.device import Limits
from tests.runtime.cases import LIMIT_CASES, LIVE, MINIMUM


@pytest.mark.parametrize(("manifest", "info", "cause"), LIMIT_CASES)
def test_each_cause_is_named_once(manifest, info, cause):
    assert [cause in reason for reason in unmet(manifest, info)] == [True] * bool(cause)


@pytest.mark.parametrize(
    ("step", "cause"), [(Repeat(1, (), -4), "word outside"), (Repeat(-1, ()), "negative")]
)
def test_negative_numbers_which_the_runner_does_not_even_read(step, cause):
    assert cause in unmet(msgspec.structs.replace(LIVE, steps=(step,)), MINIMUM)[0]


def test_no_target_allows_a_binding_that_the_runtime_would_refuse():
    claimed = Limits(binding_bytes=2**32 - 1).binding_bytes
    assert claimed == 2**31 - 256
    assert msgspec.convert({"binding_bytes": 2**40}, Limits).binding_bytes == claimed
    assert max(builtin_target(name).device.limits.binding_bytes for name in builtin_names()) == claimed
