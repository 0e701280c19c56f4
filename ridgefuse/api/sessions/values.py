"""OrtValue and IOBinding. Any device but "cpu", such as "cuda", means the session's Vulkan device."""

from __future__ import annotations

import ctypes
import math
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike
from onnx import TensorProto, helper

from ridgefuse.errors import InputError
from ridgefuse.importer.cut import host_array
from ridgefuse.ir.types import Array
from ridgefuse.runtime import Device, DeviceTensor

if TYPE_CHECKING:
    from ridgefuse.api.sessions.session import InferenceSession

HOST = "cpu"
_by_pointer: weakref.WeakValueDictionary[int, OrtValue] = weakref.WeakValueDictionary()


def type_name(element_type: int) -> str:
    return f"tensor({TensorProto.DataType.Name(element_type).lower()})"


def _dtype(element_type: DTypeLike | int) -> np.dtype[Any]:
    is_onnx = isinstance(element_type, int)
    return np.dtype(helper.tensor_dtype_to_np_dtype(element_type) if is_onnx else element_type)  # type: ignore[arg-type]


class OrtValue:
    """On the host it shares its array's memory. For a device, an array goes there when it is first fed."""

    def __init__(self, data: Array | DeviceTensor, device_type: str = HOST) -> None:
        self._data, self._device_type = data, device_type

    @staticmethod
    def ortvalue_from_numpy(
        numpy_obj: Any, device_type: str = HOST, device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        array = host_array("OrtValue", numpy_obj)
        return OrtValue(np.array(array, order="C", copy=None if device_type == HOST else True), device_type)

    @staticmethod
    def ortvalue_from_numpy_with_onnx_type(data: Array, onnx_element_type: int) -> OrtValue:
        return OrtValue.ortvalue_from_numpy(data.view(_dtype(onnx_element_type)))

    @staticmethod
    def ortvalue_from_shape_and_type(
        shape: Sequence[int],
        element_type: DTypeLike | int,
        device_type: str = HOST,
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> OrtValue:
        return OrtValue(np.zeros(shape, _dtype(element_type)), device_type)

    @staticmethod
    def from_dlpack(data: Any) -> OrtValue:
        return OrtValue.ortvalue_from_numpy(data)

    def numpy(self) -> Array:
        return np.array(self._data, copy=None if self._device_type == HOST else True)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return np.empty(0).__dlpack_device__()

    def shape(self) -> list[int]:
        return list(self._data.shape)

    def element_type(self) -> int:
        return int(helper.np_dtype_to_tensor_dtype(self._data.dtype))

    def data_type(self) -> str:
        return type_name(self.element_type())

    def device_name(self) -> str:
        return self._device_type

    def tensor_size_in_bytes(self) -> int:
        return self._data.size * self._data.dtype.itemsize

    def data_ptr(self) -> int:
        """For a device it is no address, and means something only to IOBinding."""
        if self._device_type == HOST:
            return int(self.numpy().ctypes.data)
        _by_pointer[id(self)] = self
        return id(self)

    def has_value(self) -> bool:
        return True

    def is_tensor(self) -> bool:
        return True

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return False

    def update_inplace(self, data: Any) -> None:
        data = data._data if isinstance(data, OrtValue) else data
        self._fill("the new value", data if isinstance(data, DeviceTensor) else np.array(data))

    def _fill(self, what: str, data: Array | DeviceTensor) -> None:
        old = self._data
        if (data.shape, data.dtype) != (old.shape, old.dtype):
            raise InputError(
                f"{what} is {data.dtype}{list(data.shape)}, but its OrtValue is {old.dtype}{self.shape()}"
            )
        if self._device_type == HOST:
            np.copyto(self.numpy(), data)
        else:
            self._data = data

    def _fed(self, device: Device) -> Array | DeviceTensor:
        if self._device_type != HOST and not isinstance(self._data, DeviceTensor):
            self._data = device.tensor(self._data)
        return self._data


def _pointed_to(
    name: str,
    device_type: str,
    element_type: DTypeLike | int | None,
    shape: Sequence[int] | None,
    pointer: int,
) -> OrtValue:
    if element_type is None or shape is None:
        raise InputError(f"{name!r} is bound by a pointer, which needs an element type and a shape")
    dtype, shape = _dtype(element_type), tuple(map(int, shape))
    if device_type == HOST:
        size_bytes = math.prod(shape) * dtype.itemsize
        if size_bytes and not pointer:
            raise InputError(f"{name!r} is bound to a null pointer")
        return OrtValue(
            np.frombuffer(memoryview((ctypes.c_char * size_bytes).from_address(pointer)), dtype).reshape(
                shape
            )
        )
    if (value := _by_pointer.get(pointer)) is None:
        raise InputError(
            f"{name!r} is bound to {device_type} memory, which Vulkan cannot reach. "
            "Bind the host's memory, or an OrtValue."
        )
    if (value._data.dtype, value._data.shape) != (dtype, shape):
        raise InputError(
            f"{name!r} is bound as {dtype}{list(shape)}, "
            f"but its OrtValue is {value._data.dtype}{value.shape()}"
        )
    return value


class IOBinding:
    """Bound memory is read and written at each run."""

    def __init__(self, session: InferenceSession) -> None:
        self._session = session
        self._inputs: dict[str, OrtValue] = {}
        self._outputs: dict[str, OrtValue | str] = {}  # what each fills, or else the device of a new one
        self._results: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        self._inputs[name] = OrtValue(host_array(name, arr_on_cpu))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: DTypeLike | int,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        self._inputs[name] = _pointed_to(name, device_type, element_type, shape, buffer_ptr)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._outputs[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = HOST,
        device_id: int = 0,
        element_type: DTypeLike | int | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        self._outputs[name] = (
            device_type
            if buffer_ptr is None
            else _pointed_to(name, device_type, element_type, shape, buffer_ptr)
        )

    def get_outputs(self) -> list[OrtValue]:
        """Those of the last run, in the order in which they were bound."""
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[Array]:
        return [np.array(value._data) for value in self._results]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs, self._results = {}, []

    def synchronize_inputs(self) -> None:
        """Nothing is ever pending."""

    def synchronize_outputs(self) -> None:
        """Nothing is ever pending."""

    def _run(self, run_options: object) -> None:
        if not self._outputs:
            raise InputError("no output is bound. Bind at least one: binding.bind_output(name)")
        self._results = []  # what only they kept alive need not be moved out of the run's way
        places = {name: to if isinstance(to, str) else to._device_type for name, to in self._outputs.items()}
        on_device = [name for name, place in places.items() if place != HOST]
        found = self._session._run(list(places), self._inputs, run_options, on_device)
        for (name, to), data in zip(self._outputs.items(), found, strict=True):
            if isinstance(to, str):
                to = OrtValue(data, to)
            else:
                to._fill(f"output {name!r}", data)
            self._results.append(to)
