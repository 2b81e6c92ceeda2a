"""The emulated Radeon devices. Submodules are imported on first use."""

import importlib

from lanewise.errors import LaunchError
from lanewise.runtime.device import Device

DEVICE_NAMES = ("tahiti", "cayman")


def list_devices() -> list[Device]:
    return [find_device(name) for name in DEVICE_NAMES]


def find_device(name: str) -> Device:
    if name not in DEVICE_NAMES:
        raise LaunchError(f"unknown device {name!r}: the Radeons are {' and '.join(DEVICE_NAMES)}")
    module = importlib.import_module(f"{__name__}.{name}")
    device: Device = getattr(module, f"{name.title()}Device")()
    return device
