import pytest


def pytest_configure(config):
    config.addinivalue_line("markers", "browser: needs chromium on PATH; runs only with -m browser")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if "browser" not in config.getoption("markexpr"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("browser")])
        items[:] = [item for item in items if not item.get_closest_marker("browser")]
