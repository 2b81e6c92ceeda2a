"""The Tahiti assembler against LLVM: single instructions, and whole files."""

import random
import re

import pytest
from isa.tahiti_oracle import (
    UNKNOWN_TO_LLVM,
    ZIG,
    assemble_lines_with_llvm,
    assemble_with_llvm,
    generate_instructions,
    run_clang,
)

from lanewise.errors import CompileError
from lanewise.isa.elf import read_elf
from lanewise.isa.tahiti import DESCRIPTOR, OPCODES, Encoding, assemble, decode, disassemble, disassemble_object
from lanewise.isa.tahiti.table import ALIASES

KERNELS = """
constant float table[4] = {1, 2, 3, 4};
constant char text[] = "a;b\\"c // \\377\\n";
__attribute__((noinline)) static float twice(float x) { return x * x + 1.5f; }
__attribute__((noinline)) float thrice(float x) { return x * 3.25f; }
kernel void mixed(global float* a, global double* d, local int* l, global long* q, int n) {
    int i = __builtin_amdgcn_workitem_id_x();
    int private_array[50];
    local short shared[64];
    for (int j = 0; j < n; j++) private_array[j] = j * text[j];
    l[i] = shared[i] = private_array[i];
    __builtin_amdgcn_s_barrier();
    if (a[i] > 0.25f) a[i] = thrice(twice(a[i])) / table[l[n] & 3] + shared[n];
    d[i] /= 3.1 + d[n];
    q[i] = q[n] % q[i] + __sync_fetch_and_add(l, i);
}
kernel void tiny(global int* a) { a[0] = 1; }
"""


@pytest.fixture(scope="module")
def llvm_samples():
    opcodes = [opcode for opcode in OPCODES.values() if opcode.name not in UNKNOWN_TO_LLVM]
    lines = generate_instructions(random.Random(1), opcodes, count_per_form=8)
    return dict(zip(lines, assemble_lines_with_llvm(lines), strict=True))


def assert_matches_llvm(lines):
    results = dict(zip(lines, assemble_lines_with_llvm(lines), strict=True))
    assert {line: error for line, (code, error) in results.items() if code is None} == {}
    assert [line for line, (code, _) in results.items() if assemble(line).code != code] == []


def test_table_has_every_mnemonic_that_llvm_accepts_for_tahiti():
    # LLVM keeps the mnemonics of all AMD chips as one run of length-prefixed strings.
    binary = ZIG.read_bytes()
    position, names = binary.index(b"\x11buffer_atomic_add"), []
    while length := binary[position]:
        names.append(binary[position + 1 : position + 1 + length].decode())
        position += 1 + length
    known = {
        name.removesuffix("_e32")
        for name, (_, message) in zip(names, assemble_lines_with_llvm(names), strict=True)
        if not message.startswith(("instruction not supported", "invalid instruction"))
    }
    assert {ALIASES.get(name, name) for name in known} | UNKNOWN_TO_LLVM == set(OPCODES)
    assert {opcode.encoding for opcode in OPCODES.values()} == set(Encoding)
    assert len(Encoding) == 16


def test_every_opcode_encodes_as_llvm_does(llvm_samples):
    assert {line: error for line, (code, error) in llvm_samples.items() if code is None} == {}
    assert [line for line, (code, _) in llvm_samples.items() if assemble(line).code != code] == []


def test_llvm_output_syntax_assembles_as_in_llvm(llvm_samples):
    assert_matches_llvm([text for _, text in llvm_samples.values()])


def test_encoding_selection_matches_llvm(llvm_samples):
    assert_matches_llvm([re.sub("_e32|_e64", "", line) for line in llvm_samples if "_e" in line])


def test_llvm_assembles_our_disassembly(llvm_samples):
    code = b"".join(code for code, _ in llvm_samples.values())
    text = disassemble(code)
    assert ".long" not in text
    assert [instruction.name for instruction in decode(code)] == [
        re.sub("_e32$|_e64$", "", line.split()[0]) for line in llvm_samples
    ]
    assert read_elf(assemble_with_llvm(text)).code == code


def test_constants_and_uncommon_syntax_match_llvm():
    numbers = "64 65 -16 -17 0xffffffff 0x3f800000 0x3ff00000 -0.0 0.1 1e3 010 0b11 lit(1) lit(1.0)"
    signs = "neg(1.0) -|1.0| |-1.5| neg(1) abs(-2) -abs(v1) neg(abs(v1))"
    assert_matches_llvm(
        [f"v_mov_b32 v0, {number}" for number in numbers.split()]
        + [f"v_rcp_f64 v[0:1], {number}" for number in numbers.split()]
        + [f"v_rcp_f32 v0, {source}" for source in signs.split()]
        + [f"v_cvt_f32_f16 v0, {number}" for number in ("1.0", "1.5", "0x3c00", "-17", "0xffff")]
        + [
            f"ds_swizzle_b32 v1, v2 offset:swizzle({mode})"
            for mode in ("QUAD_PERM,0,3,2,1", "BROADCAST, 8, 3", "SWAP,4", "REVERSE,16", 'BITMASK_PERM,"01pip"')
        ]
        + """
        v_rcp_f64 v[0:1], |33|
        s_mov_b64 s[0:1], 0x3ff0000000000000
        s_mov_b64 [s2, s3], [vcc_lo, vcc_hi]
        s_mov_b32 s[1+2], 1 + 2 | 4 * 3 << 1
        s_mov_b32 s0, -7 / 2 + (-7 % 4) + (3 > 2) + ~5 + !0
        s_add_u32 s0, 100, 100
        s_waitcnt vmcnt_sat(100), expcnt(1)
        s_load_dword s0, s[2:3]
        s_endpgm
        v_cmp_eq_u32 v1, v2
        v_cndmask_b32 v0, v1, v2
        v_add_co_u32 v0, vcc, v1, v2
        v_add_f32 v0, s0, s0 mul:1
        v_madak_f32 v0, 100, v2, 100
        v_madmk_f32 v0, v1, 1.0, v2
        v_writelane_b32 v0, s1, m0
        v_mqsad_pk_u16_u8 v[0:1], v[2:3], v4, v[6:7]
        tbuffer_load_format_x v1, off, s[4:7], s1
        tbuffer_load_format_x v1, off, s[4:7], dfmt:3, nfmt:6, s1 glc
        tbuffer_load_format_x v1, off, s[4:7], s1 format:[BUF_NUM_FORMAT_SINT, BUF_DATA_FORMAT_32]
        buffer_load_dword v1, off, s[4:7], s1, offset:4 + 4 glc
        image_load v1, v2, s[4:11]
        exp param0 v1, off, v2, off compr
        """.strip().splitlines()
    )


@pytest.mark.parametrize(
    ("triple", "options"),
    [
        ("amdgcn-amd-amdhsa", ["-O2", "-debug-info-kind=limited"]),
        ("amdgcn-amd-amdhsa", ["-O0"]),
        ("amdgcn-amd-amdhsa", ["-O2", "-mllvm", "-amdgpu-s-branch-bits=5"]),  # long branches
        ("amdgcn--", ["-O2"]),
        ("amdgcn-amd-amdpal", ["-O2"]),
    ],
)
def test_compiled_file_assembles_to_the_same_object_as_in_llvm(triple, options):
    text = run_clang("-cc1", "-triple", triple, "-x", "cl", "-S", *options, source=KERNELS).stdout
    data = assemble_with_llvm(text.decode(), triple)
    expected, actual = read_elf(data), assemble(text.decode()).object

    def get_loaded_sections(elf):
        return {
            name: contents
            for name, contents in elf.sections.items()
            if name.startswith((".text", ".rodata", ".AMDGPU.config"))
        }

    def get_relocations(elf):
        return {r for r in elf.relocations if r.section in (".text", ".rodata")}

    assert get_loaded_sections(actual) == get_loaded_sections(expected)
    assert get_relocations(actual) == get_relocations(expected) != set()
    for name in ("mixed", "tiny", "twice", "table"):
        assert actual.symbols[name] == expected.symbols[name]
    listing = disassemble_object(data)
    assert "\nmixed:\n" in listing
    assert "-> 'table'" in listing
    assert assemble(listing).code == expected.code


def test_kernel_descriptor_matches_llvm():
    text = """
        .amdgcn_target "amdgcn-amd-amdhsa--gfx600"
        .text
        k: s_endpgm
        .rodata
        .amdhsa_kernel k
          .amdhsa_next_free_vgpr 9
          .amdhsa_next_free_sgpr 15
          .amdhsa_group_segment_fixed_size 512
          .amdhsa_user_sgpr_kernarg_segment_ptr 1
          .amdhsa_system_vgpr_workitem_id 2
          .amdhsa_exception_int_div_zero 1
        .end_amdhsa_kernel
    """
    descriptor = read_elf(assemble_with_llvm(text, "amdgcn-amd-amdhsa")).sections[".rodata"]
    assert assemble(text).object.sections[".rodata"] == descriptor
    fields = DESCRIPTOR.decode(int.from_bytes(descriptor, "little"))
    assert (fields["group_segment_fixed_size"], fields["user_sgpr_count"]) == (512, 2)


def test_symbols_and_data_directives():
    text = """
        .set base, 4
        offset = base * 2
        start: v_mov_b32 v[base + 1], base
        .set base, base + 1
        ds_read_b64 v[base:base+1], v0 offset:offset
        s_mov_b32 s0, finish - start  /* a comment
        of two lines */
        s_mov_b32 s1, start
        s_cbranch_scc0 done
        done: s_branch .
        .byte 1, -1
        .short . - start
        .ascii "a\\tb\\101"
        .quad -2
        .zero 4
        .p2align 5
        .fill 2, 4, 0x12345678
        .balign 16, 7
        finish: s_endpgm
    """
    assert assemble(text).code == read_elf(assemble_with_llvm(text)).code


def test_foreign_and_truncated_objects_are_rejected():
    data = assemble_with_llvm("s_endpgm\n")
    with pytest.raises(CompileError, match="processor 0x2c, not Tahiti"):
        disassemble_object(data[:48] + b"\x2c" + data[49:])
    with pytest.raises(CompileError, match="not a readable ELF object"):
        disassemble_object(data[:100])
