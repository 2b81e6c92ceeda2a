"""GPU specification sheets, with their peak rates and occupancy."""

from lanewise.gpus.loading import names, sheet
from lanewise.gpus.quantities import SheetError
from lanewise.gpus.residency import Occupancy, occupancy
from lanewise.gpus.spec import Sheet

__all__ = ["Occupancy", "Sheet", "SheetError", "names", "occupancy", "sheet"]
