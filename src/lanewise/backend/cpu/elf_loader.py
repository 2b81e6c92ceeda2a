"""Link an x86-64 ELF object into this process without LLVM.

It handles what LLVM emits for position-independent code in the small code model. The image is one
mapping: code, constants and a table of imported addresses, then writable data on pages of its own.
"""

import ctypes
import mmap
import struct
from typing import NamedTuple

_X86_64_OBJECT_PREFIX = b"\x7fELF\x02\x01\x01"
_FILE_HEADER = struct.Struct("<16xHH20xQ12xH")  # type, machine, section table offset, section count
_SECTION_HEADER = struct.Struct("<4xIQ8xQQIIQ8x")
_SYMBOL = struct.Struct("<IBxHQ8x")  # name offset, binding and type, section index, value
_RELOCATION = struct.Struct("<QIIq")  # offset, type, symbol index, addend
_TABLE_ENTRY = struct.Struct("<Q8s")  # an address, and an instruction that jumps to it
_JUMP_TO_PREVIOUS_WORD = b"\xff\x25" + struct.pack("<i", -14)  # jmp [rip - 14]

_ET_REL, _EM_X86_64 = 1, 62
_SHT_SYMTAB, _SHT_RELA, _SHT_NOBITS = 2, 4, 8
_SHF_WRITE, _SHF_ALLOC, _SHF_TLS = 1, 2, 0x400
_STB_GLOBAL = 1
_R_64, _R_PC32, _R_PLT32 = 1, 2, 4
_R_GOTPCREL_TYPES = 9, 41, 42

_process = ctypes.CDLL(None)
_mprotect = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)(("mprotect", _process))


class UnsupportedObjectError(Exception):
    """The object needs LLVM's loader."""


class _SectionHeader(NamedTuple):
    type: int
    flags: int
    offset: int
    size: int
    link: int  # of a symbol table, the index of its string table
    info: int  # of a relocation section, the index of the section that it applies to
    alignment: int


def _round_up(size: int, alignment: int) -> int:
    return size + -size % max(alignment, 1)


def _find_process_symbol(name: str) -> int:
    try:
        return ctypes.c_void_p.from_buffer(_process[name]).value or 0
    except AttributeError:
        raise UnsupportedObjectError(f"this process does not define {name}") from None


class ElfImage:
    """A loaded object, unmapped when this object is collected."""

    def __init__(self, code: bytes) -> None:
        file_type, machine, table_offset, section_count = _FILE_HEADER.unpack_from(code)
        if not code.startswith(_X86_64_OBJECT_PREFIX) or (file_type, machine) != (_ET_REL, _EM_X86_64):
            raise UnsupportedObjectError("it is not an x86-64 ELF object")
        table = code[table_offset : table_offset + section_count * _SECTION_HEADER.size]
        sections = [*map(_SectionHeader._make, _SECTION_HEADER.iter_unpack(table))]
        contents = [b"" if s.type == _SHT_NOBITS else code[s.offset : s.offset + s.size] for s in sections]
        symbol_table_index = [section.type for section in sections].index(_SHT_SYMTAB)
        symbols = [*_SYMBOL.iter_unpack(contents[symbol_table_index])]

        self._section_offsets: dict[int, int] = {}
        end = self._assign_offsets(sections, len(symbols) * _TABLE_ENTRY.size, is_writable=False)
        read_only_bytes = _round_up(end, mmap.PAGESIZE)
        self._memory = mmap.mmap(-1, self._assign_offsets(sections, read_only_bytes, True), mmap.MAP_PRIVATE)
        self._base = ctypes.addressof(ctypes.c_char.from_buffer(self._memory))
        for index, offset in self._section_offsets.items():
            self._memory[offset : offset + len(contents[index])] = contents[index]

        self._exports: dict[str, int] = {}
        addresses = self._resolve_symbols(symbols, contents[sections[symbol_table_index].link])
        for section, content in zip(sections, contents, strict=True):
            if section.type == _SHT_RELA and section.info in self._section_offsets:
                self._apply_relocations(content, self._section_offsets[section.info], addresses)
        if _mprotect(self._base, read_only_bytes, mmap.PROT_READ | mmap.PROT_EXEC):
            raise UnsupportedObjectError("mprotect failed")

    def _assign_offsets(self, sections: list[_SectionHeader], start: int, is_writable: bool) -> int:
        """Lay out the writable or the read-only `sections` from `start`, and return where they end."""
        for index, section in enumerate(sections):
            if not section.flags & _SHF_ALLOC or bool(section.flags & _SHF_WRITE) != is_writable:
                continue
            if section.flags & _SHF_TLS or section.alignment > mmap.PAGESIZE:
                raise UnsupportedObjectError(f"section {index} is thread-local or aligned to more than a page")
            self._section_offsets[index] = _round_up(start, section.alignment)
            start = self._section_offsets[index] + section.size
        return start

    def _resolve_symbols(self, symbols: list[tuple[int, ...]], names: bytes) -> dict[int, int]:
        """Map the indices of `symbols` to addresses, and write those to the table at the image's start."""
        addresses = {}
        for index, (name_offset, info, section_index, value) in enumerate(symbols):
            name = names[name_offset : names.index(0, name_offset)].decode()
            if section_index in self._section_offsets:
                addresses[index] = self._base + self._section_offsets[section_index] + value
                if info >> 4 == _STB_GLOBAL:
                    self._exports[name] = addresses[index]
            elif name and not section_index:
                addresses[index] = _find_process_symbol(name)
            else:
                continue
            _TABLE_ENTRY.pack_into(self._memory, index * _TABLE_ENTRY.size, addresses[index], _JUMP_TO_PREVIOUS_WORD)
        return addresses

    def _apply_relocations(self, relocations: bytes, section_offset: int, addresses: dict[int, int]) -> None:
        for offset, relocation_type, symbol_index, addend in _RELOCATION.iter_unpack(relocations):
            offset += section_offset
            if (target := addresses.get(symbol_index)) is None:
                raise UnsupportedObjectError(f"symbol {symbol_index} is in no loaded section")
            if relocation_type == _R_64:
                struct.pack_into("<Q", self._memory, offset, target + addend)
                continue
            table_entry = self._base + symbol_index * _TABLE_ENTRY.size
            is_internal = 0 <= target - self._base <= len(self._memory)
            if relocation_type in _R_GOTPCREL_TYPES:
                target = table_entry
            elif relocation_type == _R_PLT32 and not is_internal:
                target = table_entry + 8
            elif relocation_type not in (_R_PC32, _R_PLT32) or not is_internal:
                raise UnsupportedObjectError(f"symbol {symbol_index} has a relocation of type {relocation_type}")
            struct.pack_into("<i", self._memory, offset, target + addend - self._base - offset)

    def get_function_address(self, name: str) -> int:
        """Return the address of the global symbol `name`, or 0 if there is none."""
        return self._exports.get(name, 0)
