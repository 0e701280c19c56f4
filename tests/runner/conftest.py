import pytest

from tests.runner.build import runner, sanitized
from tests.runner.calls import bundle_of_plans, target_of
from tests.runner.session import Session

__all__ = ["runner", "sanitized"]


@pytest.fixture
def quirks():
    return ()


@pytest.fixture
def c(sanitized, quirks):
    session = Session(sanitized.with_name("application"), "all_features", *quirks)
    yield session
    session.close()


@pytest.fixture
def staging():
    return False


@pytest.fixture
def load(c, device, tmp_path, staging):
    """Loads images as the plans of one model."""
    target = target_of(device.info, staging=staging)
    return lambda *images: c.load(bundle_of_plans(tmp_path, *((image, target) for image in images)))
