from tests.api.fixtures import calibrations, own_cache

__all__ = ["calibrations", "own_cache"]
