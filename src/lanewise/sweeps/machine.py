"""Identifies the hardware on which a time is measured, so that no other hardware reuses it."""

import platform
import re
from pathlib import Path

from lanewise.backend.cpu.targets import get_supported_targets
from lanewise.runtime.thread_pool import get_thread_count
from lanewise.targets.registry import get_device

_MODEL_FIELD = re.compile(r"^(?:model name|CPU implementer|CPU part)\s*:\s*(.*)", re.MULTILINE)


def read_cpu_models() -> list[str]:
    """Return the CPUs' model names, which distinguish products of one microarchitecture."""
    try:
        return sorted(set(_MODEL_FIELD.findall(Path("/proc/cpuinfo").read_text())))
    except OSError:
        return [platform.processor()]


def describe_machine(device_name: str) -> tuple[object, ...]:
    """Describe the host and the device `device_name`. Host names repeat across containers."""
    host = (platform.node(), get_thread_count(), read_cpu_models(), get_supported_targets()["scalar"].features)
    return *host, get_device(device_name).description
