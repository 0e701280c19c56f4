"""The `vulkan` package's raw C interface, loaded on first use, with results turned into errors.

Its own wrappers are bypassed: they cost tens of microseconds a call, and let what a nested struct
points to be freed.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from ridgefuse.errors import DeviceError

Handle = Any  # a Vulkan handle or a pointer, as cffi has it

_INSTALL = {
    "darwin": "Install MoltenVK and the loader: brew install molten-vk vulkan-loader",
    "win32": "Install your GPU's current driver, which includes Vulkan.",
}
INSTALL_HINT = _INSTALL.get(
    sys.platform,
    "Install your GPU's driver, or Mesa's, which also runs without a GPU. On Debian or Ubuntu: "
    "sudo apt-get install libvulkan1 mesa-vulkan-drivers",
)
# Where Homebrew, Vulkan's SDK and MacPorts put the loader, or else MoltenVK alone. macOS searches none.
_UNSEARCHED = [
    Path(folder, name)
    for name in ("libvulkan.1.dylib", "libMoltenVK.dylib")
    for folder in ("/opt/homebrew/lib", "/usr/local/lib", "/opt/local/lib")
]


class DeviceLostError(DeviceError):
    """The driver gave the device up. All that was loaded on it is gone."""


class OutOfMemoryError(DeviceError):
    """The device or the host has too little memory left."""


def failure(function: str, result: int) -> DeviceError:
    if result == vk.VK_ERROR_DEVICE_LOST:
        return DeviceLostError(
            f"the device was lost in {function}: its driver crashed, or reset it after a long kernel. "
            "Compile or open the model again; if this repeats, update the driver or use another --device."
        )
    if result in (vk.VK_ERROR_OUT_OF_DEVICE_MEMORY, vk.VK_ERROR_OUT_OF_HOST_MEMORY):
        memory = "device" if result == vk.VK_ERROR_OUT_OF_DEVICE_MEMORY else "host"
        return OutOfMemoryError(
            f"out of {memory} memory in {function}. "
            "Close other models and programs, or use smaller shapes or another --device."
        )
    name = vk.ffi.string(vk.ffi.cast("VkResult", result))
    return DeviceError(f"{function} failed with {name}. Update the driver, or use another --device.")


def checked(name: str, function: Callable[..., int | None]) -> Callable[..., int | None]:
    """Make a function raise on a negative result, which is always an error."""

    def call(*arguments: Any) -> int | None:
        result = function(*arguments)
        if result and result < 0:
            raise failure(name, result)
        return result

    return call


@cache
def _package() -> Any:
    for library in (None, *filter(Path.exists, _UNSEARCHED)):
        try:
            return _package_on(library) if library else _imported()
        except (OSError, ImportError) as error:
            cause = error
    raise DeviceError(f"the Vulkan loader was not found. {INSTALL_HINT}") from cause


def _imported() -> Any:
    import vulkan

    return vulkan


def _package_on(library: Path) -> Any:
    """The package opens only bare names, as it is imported. So it is handed an `ffi` that opens a path."""
    declarations: Any = sys.modules.get("vulkan._vulkancache")  # the failed import has left it behind
    if declarations is None:
        raise ImportError("the vulkan package is not installed")
    ffi = declarations.ffi

    class Redirected:
        def __getattr__(self, name: str) -> Any:
            return (lambda _: ffi.dlopen(str(library))) if name == "dlopen" else getattr(ffi, name)

    declarations.ffi = Redirected()
    try:
        package = _imported()
    finally:
        declarations.ffi = ffi
    package.ffi = ffi
    return package


class _Vulkan:
    """`vk.VK_*` are constants, `vk.vk*` checked Vulkan 1.1 functions, `vk.ffi` and `vk.lib` cffi's."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name.startswith("vk"):
            value = checked(name, getattr(_package().lib, name))
        elif name.startswith("VK_"):
            value = getattr(_package().lib, name)  # the package's own constants miss the newer flags
        elif name == "NULL":
            value = _package().ffi.NULL
        else:
            value = getattr(_package(), name)
        setattr(self, name, value)
        return value


vk: Any = _Vulkan()


@cache
def _layout(name: str) -> tuple[Any, dict[str, Any], int | None]:
    fields = {key: field.type for key, field in vk.ffi.typeof(name).fields}
    tag = getattr(vk, name).__defaults__[0] if "sType" in fields else None
    return vk.ffi.typeof(f"{name}*"), fields, tag


def _owning(pointer: Handle, owned: list[Any]) -> Handle:
    return vk.ffi.gc(pointer, lambda _: owned.clear()) if owned else pointer


def array(item: str, values: list[Any]) -> Handle:
    """A C array of numbers, handles, strings or `struct`s, which keeps its items alive."""
    ffi = vk.ffi
    owned = [ffi.new("char[]", value.encode()) if isinstance(value, str) else value for value in values]
    by_value = ffi.typeof(item).kind == "struct"
    return _owning(ffi.new(f"{item}[]", [value[0] for value in owned] if by_value else owned), owned)


def struct(name: str, /, **values: Any) -> Handle:
    """A pointer to a struct with its sType set, which keeps alive all that it points to."""
    ffi = vk.ffi
    pointer_type, fields, tag = _layout(name)
    pointer = ffi.new(pointer_type)
    if tag is not None:
        pointer.sType = tag
    owned = []
    for key, value in values.items():
        if isinstance(value, str):
            value = ffi.new("char[]", value.encode(errors="replace"))
        elif isinstance(value, list):
            value = array(fields[key].item.cname, value) if value else ffi.NULL
        if isinstance(value, ffi.CData):
            owned.append(value)
        setattr(pointer, key, value[0] if fields[key].kind == "struct" else value)
    return _owning(pointer, owned)


def chain(structs: list[Handle]) -> Handle:
    """Link structs through pNext, and return the first. The caller keeps the list alive."""
    for first, second in zip(structs, [*structs[1:], vk.NULL], strict=False):
        first.pNext = second
    return structs[0] if structs else vk.NULL


def fetch(kind: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function whose last parameter receives one value."""
    result = vk.ffi.new(f"{kind}*")
    function(*arguments, result)
    return result[0]


def fetch_all(kind: str, function: Callable[..., Any], *arguments: Any) -> list[Any]:
    """Call a function whose last parameters receive a count and an array."""
    ffi = vk.ffi
    count = ffi.new("uint32_t*")
    function(*arguments, count, ffi.NULL)
    if ffi.typeof(kind).kind != "struct":
        handles = ffi.new(f"{kind}[]", count[0])
        function(*arguments, count, handles)
        return list(handles)[: count[0]]
    items = ffi.new(f"{kind}[]", [struct(kind)[0]] * count[0])
    function(*arguments, count, items)
    # An item of an array does not keep the array alive, so each is copied out.
    return [ffi.new(f"{kind}*", items[index]) for index in range(count[0])]


def extension_function(getter: str, owner: Handle, name: str) -> Any:
    """A function that the loader need not export, through vkGet{Instance,Device}ProcAddr."""
    address = getattr(vk.lib, getter)(owner, name.encode())
    if not address:
        raise DeviceError(f"the driver lacks {name}, which it advertises. Update the driver.")
    return checked(name, vk.ffi.cast(f"PFN_{name}", address))


def text(characters: Handle) -> str:
    return bytes(vk.ffi.string(characters)).decode(errors="replace")


def version(major: int, minor: int, patch: int = 0) -> int:
    return major << 22 | minor << 12 | patch
