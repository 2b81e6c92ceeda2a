"""Map code offsets to source locations, through an object's DWARF line table."""

import io
import posixpath

from elftools.elf.elffile import ELFFile

from lanewise.ir import Location


def read_line_table(data: bytes) -> dict[int, Location | None]:
    """Return locations by ascending code offset. Each entry applies until the next."""
    dwarf = ELFFile(io.BytesIO(data)).get_dwarf_info(relocate_dwarf_sections=False)
    table: dict[int, Location | None] = {}
    for unit in dwarf.iter_CUs():
        program = dwarf.line_program_for_CU(unit)
        assert program
        directories = [b"", *program["include_directory"]]
        paths = [posixpath.join(directories[f.dir_index], f.name) for f in program["file_entry"]]
        for row in (entry.state for entry in program.get_entries() if entry.state):
            path = paths[row.file - 1].decode(errors="surrogateescape")
            table[row.address] = Location(path, row.line, row.column) if row.line else None
    return table


def find_source_location(table: dict[int, Location | None], offset: int) -> Location | None:
    return next((table[address] for address in range(offset, -1, -4) if address in table), None)
