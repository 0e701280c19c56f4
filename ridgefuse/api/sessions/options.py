"""The options of sessions and runs. Most tune ONNX Runtime's own work, and here are only kept."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from ridgefuse.errors import InputError

PROVIDER = "RidgefuseExecutionProvider"
# Many programs refuse to start without the CPU's. Whichever is asked for, all runs on the Vulkan device.
PROVIDERS = (PROVIDER, "CPUExecutionProvider")


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass
class _Logged:
    logid: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    _entries: dict[str, str] = field(default_factory=dict, repr=False)

    def _entry(self, key: str) -> str:
        if key not in self._entries:
            raise RuntimeError(f"these options have no entry {key!r}")  # the type that programs catch
        return self._entries[key]


@dataclass
class SessionOptions(_Logged):
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    inter_op_num_threads: int = 0
    intra_op_num_threads: int = 0
    optimized_model_filepath: str = ""
    profile_file_prefix: str = "onnxruntime_profile_"
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    _dims: dict[str, int] = field(default_factory=dict, repr=False)
    _denoted: dict[str, int] = field(default_factory=dict, repr=False)
    _initializers: dict[str, Any] = field(default_factory=dict, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return self._entry(key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._dims[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        self._denoted[denotation.lower()] = size

    def add_initializer(self, name: str, value: Any) -> None:
        self._initializers[name] = value

    def add_external_initializers(self, names: Sequence[str], values: Sequence[Any]) -> None:
        self._initializers.update(zip(names, values, strict=True))

    def register_custom_ops_library(self, path: str) -> None:
        """A model that does use its operators is refused by their names."""

    def add_provider(self, name: str, options: Mapping[str, str]) -> None:
        """All runs on the Vulkan device."""

    def set_provider_selection_policy(self, policy: object) -> None:
        """All runs on the Vulkan device."""

    def has_providers(self) -> bool:
        return False


@dataclass
class RunOptions(_Logged):
    only_execute_path_to_fetches: bool = False
    terminate: bool = False  # it stops the runs that have not begun

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return self._entry(key)


def own_options(providers: object, provider_options: object) -> dict[str, Any]:
    """Those given for PROVIDER, in either of the two ways."""
    given = provider_options if isinstance(provider_options, list | tuple) else ()
    for place, provider in enumerate(providers if isinstance(providers, list | tuple) else ()):
        name, *rest = (
            provider if isinstance(provider, list | tuple) else (provider, *given[place : place + 1])
        )
        if name == PROVIDER and rest:
            if not isinstance(rest[0], Mapping):
                raise InputError(f"the options of {PROVIDER} must be a dictionary, but are {rest[0]!r}")
            return dict(rest[0])
    return {}
