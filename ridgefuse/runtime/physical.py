"""What a physical device says of itself, and which of its features to enable."""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

from ridgefuse.runtime.instance import Instance
from ridgefuse.runtime.loader import Handle, chain, fetch_all, struct, text, version, vk
from ridgefuse.target.device import DeviceInfo, DeviceKind, Features, Identity, Limits, MatrixShape

_KINDS: dict[int, DeviceKind] = {1: "integrated", 2: "discrete", 3: "virtual", 4: "software"}
# In the order of VkComponentTypeKHR.
_COMPONENTS = dict(
    enumerate(
        ["float16", "float32", "float64"]
        + [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
    )
)
_COOPERATIVE_MATRIX = "VK_KHR_cooperative_matrix"
_COOPERATIVE_MATRIX_SINCE = version(1, 3, 255)


class _Option(NamedTuple):
    """Features that come with an extension, or with the Vulkan 1.x that absorbed it."""

    extension: str
    core_minor: int | None
    struct: str = ""
    features: tuple[str, ...] = ()


_OPTIONS = (
    _Option("VK_KHR_portability_subset", None),
    _Option("VK_KHR_shader_float_controls", 2),
    _Option("VK_KHR_16bit_storage", 1, "16BitStorageFeatures", ("storageBuffer16BitAccess",)),
    _Option("VK_KHR_8bit_storage", 2, "8BitStorageFeatures", ("storageBuffer8BitAccess",)),
    _Option("VK_KHR_shader_float16_int8", 2, "ShaderFloat16Int8Features", ("shaderFloat16", "shaderInt8")),
    _Option("VK_KHR_buffer_device_address", 2, "BufferDeviceAddressFeatures", ("bufferDeviceAddress",)),
    _Option(
        "VK_KHR_shader_subgroup_extended_types",
        2,
        "ShaderSubgroupExtendedTypesFeatures",
        ("shaderSubgroupExtendedTypes",),
    ),
    _Option(
        "VK_KHR_vulkan_memory_model",
        2,
        "VulkanMemoryModelFeatures",
        ("vulkanMemoryModel", "vulkanMemoryModelDeviceScope"),
    ),
    _Option(
        "VK_KHR_shader_integer_dot_product",
        3,
        "ShaderIntegerDotProductFeatures",
        ("shaderIntegerDotProduct",),
    ),
    _Option(
        "VK_EXT_subgroup_size_control",
        3,
        "SubgroupSizeControlFeatures",
        ("subgroupSizeControl", "computeFullSubgroups"),
    ),
    _Option(_COOPERATIVE_MATRIX, None, "CooperativeMatrixFeaturesKHR", ("cooperativeMatrix",)),
    _Option(
        "VK_KHR_pipeline_executable_properties",
        None,
        "PipelineExecutablePropertiesFeaturesKHR",
        ("pipelineExecutableInfo",),
    ),
)
_CORE_FEATURES = ("shaderInt64", "shaderInt16")


class PhysicalDevice:
    def __init__(self, instance: Instance, handle: Handle) -> None:
        self.instance = instance
        self.handle = handle
        self.properties = struct("VkPhysicalDeviceProperties")
        vk.vkGetPhysicalDeviceProperties(handle, self.properties)
        self.api: int = min(instance.api, self.properties.apiVersion)
        listed = fetch_all("VkExtensionProperties", vk.vkEnumerateDeviceExtensionProperties, handle, vk.NULL)
        self._extensions = {text(entry.extensionName) for entry in listed}
        if 0 < instance.validation_api < _COOPERATIVE_MATRIX_SINCE:
            self._extensions.discard(_COOPERATIVE_MATRIX)  # an older layer takes its structs for errors

        families = fetch_all("VkQueueFamilyProperties", vk.vkGetPhysicalDeviceQueueFamilyProperties, handle)
        stamp_bits = {
            index: int(family.timestampValidBits)
            for index, family in enumerate(families)
            if family.queueFlags & vk.VK_QUEUE_COMPUTE_BIT
        }
        self.usable = self.api >= version(1, 1) and bool(stamp_bits)
        self.queue_family = max(stamp_bits, key=lambda index: stamp_bits[index] > 0, default=0)
        self.timestamp_bits = stamp_bits.get(self.queue_family, 0)
        self.timestamp_period_ns: float = self.properties.limits.timestampPeriod

        memory = struct("VkPhysicalDeviceMemoryProperties")
        vk.vkGetPhysicalDeviceMemoryProperties(handle, memory)
        self.memory_flags: list[int] = [
            memory.memoryTypes[index].propertyFlags for index in range(memory.memoryTypeCount)
        ]
        self._heaps = [(heap.size, heap.flags) for heap in memory.memoryHeaps[0 : memory.memoryHeapCount]]

    def _has(self, extension: str, core_minor: int | None) -> bool:
        return extension in self._extensions or (
            core_minor is not None and self.api >= version(1, core_minor)
        )

    def _query(self, name: str, present: bool = True) -> Handle:
        """A struct of properties, left zero where the device does not know it."""
        result = struct(f"VkPhysicalDevice{name}Properties")
        if present and self.usable:
            vk.vkGetPhysicalDeviceProperties2(
                self.handle, struct("VkPhysicalDeviceProperties2", pNext=result)
            )
        return result

    @cached_property
    def _options(self) -> list[_Option]:
        return [option for option in _OPTIONS if self._has(option.extension, option.core_minor)]

    @cached_property
    def enabled(self) -> frozenset[str]:
        """Vulkan's names of the features that Ridgefuse wants and the device has."""
        options = [option for option in self._options if option.struct]
        structs = [struct(f"VkPhysicalDevice{option.struct}") for option in options]
        core = struct("VkPhysicalDeviceFeatures2", pNext=chain(structs))
        vk.vkGetPhysicalDeviceFeatures2(self.handle, core)
        names = {name for name in _CORE_FEATURES if getattr(core.features, name)}
        for option, answer in zip(options, structs, strict=True):
            names.update(name for name in option.features if getattr(answer, name))
        return frozenset(names)

    def extensions_to_enable(self) -> list[str]:
        return [option.extension for option in self._options if option.extension in self._extensions]

    def features_to_enable(self) -> list[Handle]:
        """Structs to chain into VkDeviceCreateInfo. robustBufferAccess stays off: accesses are proven."""

        def switches(name: str, features: tuple[str, ...]) -> Handle:
            return struct(f"VkPhysicalDevice{name}", **dict.fromkeys(self.enabled.intersection(features), 1))

        core = struct("VkPhysicalDeviceFeatures2", features=switches("Features", _CORE_FEATURES))
        return [core, *(switches(each.struct, each.features) for each in self._options if each.struct)]

    @cached_property
    def identity(self) -> Identity:
        driver = self._query("Driver", self._has("VK_KHR_driver_properties", 2))
        return Identity(
            name=text(self.properties.deviceName),
            kind=_KINDS.get(self.properties.deviceType, "other"),
            vendor_id=self.properties.vendorID,
            device_id=self.properties.deviceID,
            driver=text(driver.driverName),
            # Vendors pack the number in ways of their own, so the text is preferred.
            driver_version=text(driver.driverInfo) or str(self.properties.driverVersion),
        )

    @cached_property
    def fingerprint(self) -> bytes:
        """Changes with the device or its driver: a key for what is cached on disk."""
        uuid = bytes(self.properties.pipelineCacheUUID)
        return repr((self.identity, self.properties.driverVersion, self.api, uuid)).encode()

    @cached_property
    def _subgroups(self) -> Handle:
        return self._query("Subgroup")

    @cached_property
    def _size_control(self) -> Handle:
        return self._query("SubgroupSizeControl", self._has("VK_EXT_subgroup_size_control", 3))

    @property
    def subgroup_size(self) -> int:
        """The size that the device claims for compute shaders. Only a probe makes it dependable."""
        in_compute = self._subgroups.supportedStages & vk.VK_SHADER_STAGE_COMPUTE_BIT
        return int(self._subgroups.subgroupSize) if in_compute else 0

    def can_require_subgroup_size(self, size: int, invocations: int = 1) -> bool:
        control = self._size_control
        return bool(
            "subgroupSizeControl" in self.enabled
            and control.requiredSubgroupSizeStages & vk.VK_SHADER_STAGE_COMPUTE_BIT
            and control.minSubgroupSize <= size <= control.maxSubgroupSize
            and invocations <= control.maxComputeWorkgroupSubgroups * size
        )

    @property
    def _subgroup_choices(self) -> tuple[int, ...]:
        """The sizes that a pipeline may require, where there are several. Vulkan has none above 128."""
        sizes = tuple(size for power in range(8) if self.can_require_subgroup_size(size := 1 << power))
        return sizes if len(sizes) > 1 and self.subgroup_size in sizes else ()

    @cached_property
    def claimed(self) -> DeviceInfo:
        """All that needs no probe: the loop cap is assumed, and subgroups and matrices are only claimed."""
        return DeviceInfo(self.identity, self._limits(), self._features())

    def _limits(self) -> Limits:
        limits = self.properties.limits
        allocation_bytes = self._query("Maintenance3").maxMemoryAllocationSize
        buffer_bytes = self._query("Maintenance4", self._has("VK_KHR_maintenance4", 3)).maxBufferSize
        allocation_bytes = min(allocation_bytes, buffer_bytes or allocation_bytes)
        invocations = min(limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0])
        # A size that can be chosen must always be required.
        subgroups = self._size_control.maxComputeWorkgroupSubgroups if self._subgroup_choices else None
        if subgroups:
            invocations = min(invocations, subgroups * self.subgroup_size)
        resources = limits.maxPerStageResources
        texel_bindings = min(
            limits.maxPerStageDescriptorSampledImages, limits.maxDescriptorSetSampledImages, resources // 2
        )
        local, shares = vk.VK_MEMORY_HEAP_DEVICE_LOCAL_BIT, self.identity.kind == "integrated"
        return Limits(
            workgroups_per_axis=min(limits.maxComputeWorkGroupCount),
            invocations=invocations,
            shared_bytes=limits.maxComputeSharedMemorySize,
            storage_bindings=min(
                limits.maxPerStageDescriptorStorageBuffers,
                limits.maxDescriptorSetStorageBuffers,
                resources - texel_bindings,
            ),
            texel_bindings=texel_bindings,
            binding_bytes=min(limits.maxStorageBufferRange, allocation_bytes),
            texel_elements=limits.maxTexelBufferElements,
            allocation_bytes=allocation_bytes,
            offset_alignment=max(
                limits.minStorageBufferOffsetAlignment, limits.minTexelBufferOffsetAlignment
            ),
            subgroups=subgroups,
            memory_bytes=max((size for size, flags in self._heaps if flags & local or shares), default=0)
            or None,
        )

    def _features(self) -> Features:
        operations = self._subgroups.supportedOperations if self.subgroup_size else 0
        floats = self._query("FloatControls", self._has("VK_KHR_shader_float_controls", 2))
        has_dots = "shaderIntegerDotProduct" in self.enabled
        dots = self._query("ShaderIntegerDotProduct", has_dots)
        # Subnormals of 32 bits are slow on some devices, so keeping those of 16 must not bring them along.
        apart = floats.denormBehaviorIndependence != vk.VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE
        unified = (
            vk.VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT
            | vk.VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT
            | vk.VK_MEMORY_PROPERTY_HOST_CACHED_BIT
        )
        return Features(
            subgroup_size=self.subgroup_size,
            subgroup_sizes=self._subgroup_choices,
            subgroup_shuffle=bool(operations & vk.VK_SUBGROUP_FEATURE_SHUFFLE_BIT),
            subgroup_arithmetic=bool(operations & vk.VK_SUBGROUP_FEATURE_ARITHMETIC_BIT),
            int64="shaderInt64" in self.enabled,
            float16={"shaderFloat16", "storageBuffer16BitAccess"} <= self.enabled,
            int8_dot=has_dots,
            int8_dot_emulated=has_dots and not dots.integerDotProduct4x8BitPackedSignedAccelerated,
            device_address="bufferDeviceAddress" in self.enabled,
            preserve_nan=bool(floats.shaderSignedZeroInfNanPreserveFloat32),
            float16_nan=bool(floats.shaderSignedZeroInfNanPreserveFloat16),
            float16_denormals=bool(floats.shaderDenormPreserveFloat16 and apart),
            float16_rounding=bool(
                floats.shaderRoundingModeRTEFloat16 and floats.shaderRoundingModeRTEFloat32
            ),
            cooperative_matrix=self._matrix_shapes(),
            unified_memory=self.identity.kind != "discrete"
            and any(flags & unified == unified for flags in self.memory_flags),
        )

    def _matrix_shapes(self) -> tuple[MatrixShape, ...]:
        if not {"cooperativeMatrix", "vulkanMemoryModel"} <= self.enabled:
            return ()
        query = self.instance.function("vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR")
        shapes = (
            MatrixShape(each.MSize, each.NSize, each.KSize, _COMPONENTS[each.AType], _COMPONENTS[each.CType])
            for each in fetch_all("VkCooperativeMatrixPropertiesKHR", query, self.handle)
            if each.scope == vk.VK_SCOPE_SUBGROUP_KHR
            and (each.AType, each.CType) == (each.BType, each.ResultType)
            and {each.AType, each.CType} <= _COMPONENTS.keys()
            and not each.saturatingAccumulation
        )
        return tuple(dict.fromkeys(shapes))
