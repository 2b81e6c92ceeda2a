"""Read the kernels of a Cayman ELF object produced by LLVM."""

import struct
from collections.abc import Mapping
from dataclasses import dataclass

from lanewise.errors import CompileError
from lanewise.isa.cayman.assembler import assemble
from lanewise.isa.cayman.disassembler import AnnotationCallback, KernelRange, disassemble
from lanewise.isa.elf import ElfObject, is_elf, read_elf

_CAYMAN_PROCESSOR = 0x0F
_RELOCATION_ABS32 = 6  # R_AMDGPU_ABS32
# .AMDGPU.config lists (register, value) pairs, kernel after kernel in the order of the code.
_PROGRAM_RESOURCE_REGISTERS = (0x288D4, 0x28844, 0x28860, 0x28878)  # compute, pixel, vertex, geometry
_LDS_ALLOCATION_REGISTER = 0x288E8


@dataclass(frozen=True, slots=True)
class CaymanKernelBinary:
    code: bytes
    register_count: int
    stack_size: int  # entries of the control-flow stack
    local_bytes: int


@dataclass(frozen=True, slots=True)
class CaymanCodeObject:
    kernels: dict[str, CaymanKernelBinary]
    # The relocated code section. LLVM keeps constant tables here and reads them through buffer 2.
    image: bytes


def read_object(data: bytes) -> CaymanCodeObject:
    elf = _read_cayman_elf(data)
    image = _apply_relocations(elf)
    regions, configs = _get_kernel_ranges(elf), _read_kernel_configs(elf)
    index_by_offset = {offset: index for index, offset in enumerate(sorted({region.offset for region in regions}))}
    if len(configs) != len(index_by_offset):
        raise CompileError(f"the object has {len(index_by_offset)} kernels but configures {len(configs)}")
    kernels = {}
    for region in regions:
        resources, local_dwords = configs[index_by_offset[region.offset]]
        code = image[region.offset : region.offset + region.size]
        kernels[region.name] = CaymanKernelBinary(code, resources & 0xFF, resources >> 8 & 0xFF, 4 * local_dwords)
    return CaymanCodeObject(kernels, image)


def load_kernel(source: str | bytes, filename: str) -> tuple[CaymanKernelBinary, bytes, Mapping[int, int]]:
    """Load the single kernel in `source`: a listing, an ELF object or raw code.

    Return the kernel, the whole code image, and the source line of each instruction offset.
    """
    if isinstance(source, str):
        assembly = assemble(source, filename)
        image, names, lines = assembly.code, list(assembly.kernels), assembly.lines
        start = max(assembly.kernels.values(), default=0)
        kernel = CaymanKernelBinary(image[start:], assembly.register_count, 0, 0)
        lines = {offset - start: line for offset, line in lines.items()}
    elif is_elf(source):
        code_object = read_object(source)
        image, names, lines = code_object.image, list(code_object.kernels), {}
        kernel = next(iter(code_object.kernels.values()), CaymanKernelBinary(b"", 0, 0, 0))
    else:
        image, names, lines, kernel = source, [], {}, CaymanKernelBinary(source, 0, 0, 0)
    if len(names) > 1:
        raise CompileError(f"{filename} has several kernels ({', '.join(names)}); it needs just one")
    return kernel, image, lines


def disassemble_object(data: bytes, annotate: AnnotationCallback | None = None) -> str:
    """Disassemble every kernel in `data`. The listing assembles to its code section."""
    elf = _read_cayman_elf(data)
    return disassemble(elf.code, _get_kernel_ranges(elf), annotate)


def _read_cayman_elf(data: bytes) -> ElfObject:
    elf = read_elf(data)
    if elf.processor != _CAYMAN_PROCESSOR:
        raise CompileError(f"the object is for AMD processor {elf.processor:#x}, not for Cayman")
    return elf


def _get_kernel_ranges(elf: ElfObject) -> list[KernelRange]:
    return [
        KernelRange(symbol.name, symbol.offset, symbol.size)
        for symbol in elf.symbols.values()
        if symbol.is_function and symbol.section == ".text"
    ]


def _read_kernel_configs(elf: ElfObject) -> list[list[int]]:
    """Read each kernel's resource register and its local memory size in dwords."""
    config = elf.sections.get(".AMDGPU.config", b"")
    if len(config) % 8:
        raise CompileError("the object's .AMDGPU.config section is cut off")
    configs: list[list[int]] = []
    for register, value in struct.iter_unpack("<II", config):
        if register in _PROGRAM_RESOURCE_REGISTERS:
            configs.append([value, 0])
        elif register == _LDS_ALLOCATION_REGISTER and configs:
            configs[-1][1] = value
    return configs


def _apply_relocations(elf: ElfObject) -> bytes:
    image = bytearray(elf.code)
    for relocation in elf.relocations:
        if relocation.section != ".text":
            continue
        symbol, patch_range = relocation.symbol, slice(relocation.offset, relocation.offset + 4)
        if relocation.kind != _RELOCATION_ABS32 or symbol.section != ".text" or patch_range.stop > len(image):
            raise CompileError(f"cannot resolve the reference to {symbol.name or symbol.section}")
        implicit_addend = int.from_bytes(image[patch_range], "little")
        address = symbol.offset + (implicit_addend if relocation.addend is None else relocation.addend)
        image[patch_range] = (address & 0xFFFFFFFF).to_bytes(4, "little")
    return bytes(image)
