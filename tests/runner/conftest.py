from tests.runner.build import runner, sanitized

__all__ = ["runner", "sanitized"]
