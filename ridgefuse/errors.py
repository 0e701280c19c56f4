"""Every error raised on purpose. A message names the node or file, the cause, and what to do next."""


class RidgefuseError(Exception):
    """The base of all of Ridgefuse's errors."""

    exit_code = 2


class ModelError(RidgefuseError):
    """The model is damaged, inconsistent or past a documented limit."""


class UnsupportedError(ModelError):
    """The model is valid, but uses something that Ridgefuse or the target cannot do."""


class InputError(RidgefuseError):
    """An array, option or file that the user gave is wrong."""


class DeviceError(RidgefuseError):
    """There is no usable device or shader compiler, or the device failed."""

    exit_code = 3
