"""`lanewise icd`."""

from pathlib import Path
from typing import Annotated

import typer

from lanewise.cli import common
from lanewise.cli.usage import CliApp
from lanewise.opencl import icd

app = CliApp("Register Lanewise as an OpenCL platform.")
common.app.add_typer(app, name="icd")

VendorsOption = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Use this folder instead, such as /etc/OpenCL/vendors."),
]
BothTypes = Annotated[
    bool,
    typer.Option("--both-types", help="List the device both as a CPU and as a GPU, as `run` does."),
]


@app.command("install")
def handle_install(vendors: VendorsOption = None, both_types: BothTypes = False) -> None:
    """Let the programs of this Python environment find Lanewise without `lanewise run`."""
    files = icd.install_icd(vendors, both_types)
    for path in files:
        print(f"wrote {path}")
    if not vendors:
        print(f"Programs that use the system's loader need OCL_ICD_VENDORS={files[0].parent}")


@app.command("uninstall")
def handle_uninstall(vendors: VendorsOption = None) -> None:
    """Undo `install`."""
    removed = icd.uninstall_icd(vendors)
    print("\n".join(f"removed {path}" for path in removed) or "Lanewise was not registered")
