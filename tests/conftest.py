import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "ridgefuse", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("ridgefuse")


@pytest.fixture(scope="session", autouse=True)
def temporary_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RIDGEFUSE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def device(temporary_cache):
    """The default device. Without one a test fails: a skip would let a broken machine pass."""
    from ridgefuse.runtime import open_device

    return open_device()


@pytest.fixture(autouse=True)
def no_validation_messages():
    """Fails the test during which the validation layers, if they are on, had anything to say."""
    from ridgefuse.runtime import take_validation_messages

    yield
    if messages := take_validation_messages():
        pytest.fail("the validation layers reported:\n" + "\n".join(messages), pytrace=False)


@pytest.fixture
def compiles(monkeypatch):
    """The sources that Models compile from now on."""
    from ridgefuse.engine import specialise

    sources, real = [], specialise.compile_cached
    monkeypatch.setattr(specialise, "compile_cached", lambda *given: sources.append(given[0]) or real(*given))
    return sources
