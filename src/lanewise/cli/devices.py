"""`lanewise devices`."""

import lanewise as lw
from lanewise.cli import common

_JSON_FIELDS = ("name", "kind", "description", "units", "lanes", "max_group_size", "local_memory")


@common.app.command("devices")
def handle_devices(json_file: common.JsonFileOption = None) -> None:
    """List what can run kernels here."""
    available = lw.devices()
    text = "\n".join(f"{device.name:12} {device.description}" for device in available)
    rows = [{field: getattr(device, field) for field in _JSON_FIELDS} for device in available]
    common.print_report(text, {"devices": rows}, json_file)
