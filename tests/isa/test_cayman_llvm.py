"""Cayman code from LLVM must reassemble, and decode to match LLVM's own assembly text."""

import random
import re
import struct
import subprocess
from pathlib import Path

import pytest
import ziglang

from lanewise.errors import CompileError
from lanewise.isa.cayman import assemble, decode, disassemble, formats
from lanewise.isa.cayman.objects import disassemble_object, read_object
from lanewise.isa.cayman.program import CachedConstant, GprOperand, ImmediateOperand, PreviousVector, SpecialOperand
from lanewise.isa.elf import read_elf

ZIG = Path(ziglang.__file__).with_name("zig")

PRELUDE = """
typedef unsigned uint;
typedef float float4 __attribute__((ext_vector_type(4)));
typedef int int2 __attribute__((ext_vector_type(2)));
#define LID __builtin_r600_read_tidig_x()
#define GID (__builtin_r600_read_tgid_x() * 64 + LID)
void barrier(void) __asm("llvm.r600.group.barrier");
"""

FEATURES = """
constant int primes[6] = {2, 3, 5, 7, 11, 13};
constant int squares[4] = {0, 1, 4, 9};
kernel void tables(global int *a) { a[GID] = primes[a[0]] + squares[a[1]]; }
kernel void branches(global float *a, global char *c, global short *s, int n) {
    int i = GID, p[8];
    for (int j = 0; j < 8; j++) p[j] = s[j] * n;
    p[c[0]] = 5;
    for (int j = 0; j < n; j++) {
        if (a[j] > 0) a[i] += __builtin_sqrtf(a[j]) / a[1];
        else { c[j] = c[i] + p[j & 7]; if (c[3]) break; }
    }
    s[i] = (int)a[2] / n;
}
kernel void vectors(global float4 *a, global int2 *b, global long *c) {
    a[GID] = a[GID] * a[0] + a[1]; b[GID] += b[0]; c[GID] = c[0] * c[1] + (c[2] >> c[3]) - c[4];
}
kernel void shares(global int *a, local char *c, local short *s, local int *l) {
    l[LID] = a[GID]; c[LID] = a[1]; s[LID] = a[2];
    barrier();
    a[GID] = l[63 - LID] + c[a[3]] + s[a[4]] + __sync_fetch_and_add(l, 3)
        + __sync_fetch_and_sub(l + 1, 3) + __sync_fetch_and_and(l + 2, 3)
        + __sync_fetch_and_or(l + 3, 3) + __sync_fetch_and_xor(l + 4, 3)
        + __sync_fetch_and_min(l + 5, 3) + __sync_fetch_and_max(l + 6, 3)
        + __sync_fetch_and_umin((local uint *)l + 7, 3) + __sync_fetch_and_umax((local uint *)l, 3)
        + __sync_lock_test_and_set(l + 8, 3) + __sync_val_compare_and_swap(l + 9, a[5], 3);
    __sync_fetch_and_add(l + 10, 3); __sync_fetch_and_or(l + 11, 3);
    a[0] = 0;
}
kernel void atomics(global int *a, int n) {
    __sync_fetch_and_add(a, n); __sync_fetch_and_sub(a + 1, n); __sync_fetch_and_and(a + 2, n);
    __sync_fetch_and_or(a + 3, n); __sync_fetch_and_xor(a + 4, n); __sync_fetch_and_min(a + 5, n);
}
"""

INT_TEMPLATES = """{i}+{i}; {i}-{i}; {i}*{i}; {i}&{i}; {i}|{i}; {i}^{i}; ~{i}; {i}<<{i}; {i}>>{i};
(int)((uint){i}>>{i}); {i}/({i}|1); {i}<{i}?{i}:{i}; (uint){i}>(uint){i}; {i}=={i}?{i}:{i};
(int){f}; (int)(uint){f}; {f}>={f}; {f}!={f}; __builtin_popcount({i}); __builtin_clz({i});
__builtin_ctz({i}); ({i}>>5)&127; ({i}&0xffff)*({i}&0xffff)+{i}; (short){i}*(short){i};
(int)((long){i}*{i}>>32); __builtin_elementwise_min({i},{i}); __builtin_elementwise_max({i},{i});
(int)__builtin_rotateright32({i},{i}); ({i}&a0)|({i}&~a0)"""
FLOAT_TEMPLATES = """{f}+{f}; {f}-{f}; {f}*{f}; {f}/{f}; {f}*{f}+{f}; -{f};
(float){i}; (float)(uint){i};
__builtin_fabsf({f})*{f}; __builtin_floorf({f}); __builtin_ceilf({f}); __builtin_rintf({f});
__builtin_sinf({f}); __builtin_cosf({f}); __builtin_exp2f({f}); __builtin_log2f({f});
__builtin_sqrtf({f}); __builtin_fmaf({f},{f},{f}); {f}>{f}?{f}:{f}; {f}==0?{f}:{f};
__builtin_fminf({f},{f}); __builtin_fmaxf({f},{f})"""


def generate_kernel(seed):
    """Generate many independent expressions, so that groups are full and need bank swizzles."""
    rng = random.Random(seed)
    leaves = {
        "i": [*(f"i{n}" for n in range(6)), "a0", "a1", "a2", "1", "(-1)", "77", "0x12345"],
        "f": [*(f"f{n}" for n in range(6)), "b0", "b1", "b2", "0.5f", "1.0f", "3.25f"],
    }

    def generate_expression(kind, depth):
        if depth == 0:
            return rng.choice(leaves[kind])
        form = rng.choice((INT_TEMPLATES if kind == "i" else FLOAT_TEMPLATES).split(";"))
        text = re.sub(r"\{(.)\}", lambda m: generate_expression(m[1], rng.randrange(depth)), form)
        return f"(({'int' if kind == 'i' else 'float'})({text}))"

    def generate_statements(count):
        kinds = rng.choices("if", k=count)
        return "".join(f"{kind}{rng.randrange(6)} += {generate_expression(kind, 2)};" for kind in kinds)

    return f"""
    kernel void random{seed}(global int *p, global float *q, int a0, int a1, int a2,
                             float b0, float b1, float b2) {{
        {"".join(f"int i{n} = p[GID + {n}]; float f{n} = q[GID + {n}];" for n in range(6))}
        {generate_statements(20)}
        for (int n = 0; n < a1; n++) {{ {generate_statements(8)} if (i0 > i1) {{ {generate_statements(8)} }} }}
        {"".join(f"p[GID + {n}] = i{n}; q[GID + {n}] = f{n};" for n in range(6))}
    }}"""


SHADER = """
define amdgpu_ps void @shader(<4 x float> inreg %p, <4 x float> inreg %q) {
  %t = call <4 x float> @llvm.r600.tex(<4 x float> %p, i32 1, i32 2, i32 3, i32 17, i32 5,
                                       i32 1, i32 0, i32 1, i32 0)
  %l = call <4 x float> @llvm.r600.texc(<4 x float> %t, i32 0, i32 0, i32 0, i32 18, i32 6,
                                       i32 1, i32 1, i32 1, i32 1)
  %c = call <4 x float> @llvm.r600.cube(<4 x float> %l)
  %d = call float @llvm.r600.dot4(<4 x float> %c, <4 x float> %q)
  %r = insertelement <4 x float> %l, float %d, i32 1
  call void @llvm.r600.store.swizzle(<4 x float> %r, i32 0, i32 0)
  ret void
}
@bins = internal addrspace(3) global [64 x i32] undef
define amdgpu_kernel void @counts(i32 %i, ptr addrspace(1) %out) {
  %p = getelementptr i32, ptr addrspace(3) @bins, i32 %i
  store volatile i32 %i, ptr addrspace(3) %p
  store volatile i32 %i, ptr addrspace(1) %out
  ret void
}
"""


def run_clang(source, output, language="cl", cpu="cayman"):
    command = [ZIG, "clang", "-cc1", "-triple", "r600--", "-target-cpu", cpu, "-O2", "-w"]
    command += ["-x", language, output, "-o", "-", "-"]
    result = subprocess.run(command, input=source.encode(), capture_output=True)
    assert result.returncode == 0, result.stderr.decode()
    return result.stdout


SOURCES = {
    "features": (PRELUDE + FEATURES, "cl"),
    "random": (PRELUDE + "".join(map(generate_kernel, range(10))), "cl"),
    "shader": (SHADER, "ir"),
}


@pytest.fixture(scope="module")
def llvm_objects():
    return {name: run_clang(text, "-emit-obj", language) for name, (text, language) in SOURCES.items()}


@pytest.mark.parametrize("name", SOURCES)
def test_reassembles_to_the_same_bytes_with_no_instruction_left_as_data(llvm_objects, name):
    code = read_elf(llvm_objects[name]).code
    text = disassemble_object(llvm_objects[name])
    assembly = assemble(text)
    assert assembly.code == code
    assert not re.search(r"^ *\d+ +(\.long|CF_DATA).*", text, re.MULTILINE)
    assert assembly.kernels.keys() == read_object(llvm_objects[name]).kernels.keys()
    assert assemble(disassemble(code)).code == code


def test_raw_code_section_lists_every_kernel(llvm_objects):
    with_symbols = disassemble_object(llvm_objects["random"])
    assert disassemble(read_elf(llvm_objects["random"]).code) == re.sub(r"\.kernel .*\n", "", with_symbols)


# LLVM's mnemonics, where they differ from the hardware manual's.
LLVM_NAMES = {
    "ASHR_INT": "ASHR",
    "LSHR_INT": "LSHR",
    "LSHL_INT": "LSHL",
    "MULHI_UINT": "MULHI",
    "LDS_XCHG_RET": "LDS_WRXCHG_RET",
    "LOOP_END": "END_LOOP",
    "END": "CF_END",
    "SAMPLE": "TEX_SAMPLE",
    "SAMPLE_C": "TEX_SAMPLE_C",
}
LLVM_INLINE = {0: "0.0", 1: "1", 0xFFFFFFFF: "-1", 0x3F800000: "1.0", 0x3F000000: "0.5"}


def get_llvm_mnemonic(opcode):
    return LLVM_NAMES.get(opcode.name, opcode.name)


def format_llvm_operand(operand):
    match operand:
        case GprOperand(number, channel, None):
            return f"T{number}.{'XYZW'[channel]}"
        case GprOperand(number, channel, "A0.x"):
            return f"T({number} + AR.x).{'XYZW'[channel]}+"
        case CachedConstant(lock, index, channel):
            return f"KC{lock.cache}[{index - lock.first}].{'XYZW'[channel]}"
        case ImmediateOperand(bits, None):
            return LLVM_INLINE[bits]
        case ImmediateOperand(_, channel):
            return f"literal.{'xyzw'[channel]}"
        case PreviousVector(slot):
            return f"PV.{'XYZW'[slot]}"
        case SpecialOperand("QA.pop"):
            return "OQAP"
    raise AssertionError(operand)


def build_alu_pattern(instruction, is_last):
    """Build a regular expression for the line that LLVM prints for `instruction`."""
    if instruction.opcode.name == "GROUP_BARRIER":
        return "GROUP_BARRIER"
    if instruction.opcode.name == "LDS_CMP_XCHG_RET":
        sources = ", ".join(format_llvm_operand(source.operand) for source in instruction.sources)
        return re.escape(f"LDS_CMPST* {sources},")
    operands = []
    if instruction.destination:
        operands = [re.escape(format_llvm_operand(instruction.destination))]
    elif instruction.opcode.queued_results:
        operands = ["OQAP"]
    elif instruction.mask_action or instruction.updates_predicate:
        updates = "ExecMask," * bool(instruction.mask_action) + "Pred," * instruction.updates_predicate
        operands = [updates + r"PredicateBit \(MASKED\)"]
    elif instruction.opcode.form is not formats.LDS:
        operands = [rf"(T\d+\.{'XYZW'[instruction.slot]}|AR\.x) \(MASKED\)"]
    for source in instruction.sources:
        bars = "|" * source.absolute
        operands.append(re.escape(f"{'-' * source.negate}{bars}{format_llvm_operand(source.operand)}{bars}"))
    predicate = {None: "", False: "Pred_sel_zero", True: "Pred_sel_one"}[instruction.required_predicate]
    swizzle = instruction.fields["bank_swizzle"]
    swizzle = rf"BS:{formats.BANK_SWIZZLES[swizzle]}\S*" if swizzle else ""
    name = get_llvm_mnemonic(instruction.opcode) + "_SAT" * instruction.clamp + r" \*" * is_last
    return f"{name} {', '.join(operands)},? ?{predicate} ?{swizzle}"


def build_fetch_pattern(fetch):
    source, destination, fields = fetch.source, fetch.destination, fetch.fields
    if fetch.opcode.form is formats.TEXTURE:
        types = "".join("UN"[fields["normalized"] >> axis & 1] for axis in range(4))
        return (
            f"{get_llvm_mnemonic(fetch.opcode)} "
            f"T{destination.number}.{destination.swizzle.upper()}, "
            f"T{source.number}.{source.swizzle.upper()} "
            f"RID:{fields['resource']} SID:{fields['sampler']} CT:{types}"
        )
    bits = sum(map(int, formats.DATA_FORMATS[fields["data_format"]].split("_")))
    channels = destination.swizzle.upper().rstrip("_")
    return (
        rf"VTX_READ_{bits} T{destination.number}\.{channels}, "
        rf"T{source.number}\.{source.swizzle[0].upper()}, {fields['offset']}, #{fields['resource']}"
    )


def build_control_pattern(instruction):
    name, fields = get_llvm_mnemonic(instruction.opcode), instruction.fields
    if instruction.groups:
        locks = [
            f"CB{fields[f'kcache_bank{n}']}:{16 * fields[f'kcache_line{n}']}-"
            f"{16 * (fields[f'kcache_line{n}'] + fields[f'kcache_mode{n}'])}" * bool(fields[f"kcache_mode{n}"])
            for n in range(2)
        ]
        return rf"{name} {fields['count']}, @{fields['address']}, KC0\[{locks[0]}\], KC1\[{locks[1]}\]"
    if instruction.fetches:
        return f"TEX {len(instruction.fetches) - 1} @{fields['address']}"
    if instruction.target is not None:
        return f"{name} @{instruction.target}( POP:{instruction.pop_count})?"
    if operation := instruction.rat_operation:
        # LLVM's table swaps the names of the returning and the plain atomics.
        path = name.removesuffix(f"_{operation}")
        operation = f"(ATOMIC_)?{operation.removesuffix('_RTN')}"
        return rf"{path} {operation} T{instruction.source.number}\S*, T{fields['index_gpr']}\.X"
    if instruction.source:
        return rf"EXPORT T{instruction.source.number}\.{instruction.source.swizzle.upper()}"
    return name


def build_program_patterns(program):
    yield from map(build_control_pattern, program.instructions)
    for control in sorted(program.instructions, key=lambda each: each.clause.start):
        yield from map(build_fetch_pattern, control.fetches)
        for group in control.groups:
            yield from (build_alu_pattern(each, each is group.instructions[-1]) for each in group.instructions)
            for pair in zip(group.literals[::2], group.literals[1::2], strict=True):
                # A literal is printed signed or unsigned, or as the symbol that relocates it.
                yield ", ".join(rf"(({n}|{n - 2**32})\(\S+\)|@?[a-z]\S*)" for n in pair)


@pytest.mark.parametrize("name", SOURCES)
def test_decoding_agrees_with_llvm_text(llvm_objects, name):
    source, language = SOURCES[name]
    text = run_clang(source, "-S", language).decode()
    kernels = read_object(llvm_objects[name]).kernels
    assert kernels
    for kernel_name, kernel in kernels.items():
        body = re.search(rf"^{kernel_name}:(.*?)^\.Lfunc_end", text, re.MULTILINE | re.DOTALL)[1]
        lines = [" ".join(line.partition(";")[0].split()) for line in body.splitlines()]
        lines = [line for line in lines if not re.fullmatch(r"|PAD|\..*|.*clause starting.*", line)]
        program = decode(kernel.code)
        for pattern, line in zip(build_program_patterns(program), lines, strict=True):
            assert re.fullmatch(pattern, line), (kernel_name, pattern, line)
        assert program.size == len(kernel.code)
        # LLVM also counts the register named by a slot that writes nothing.
        named = max(map(int, re.findall(r"\bT(\d+)", body))) + 1
        assert program.register_count <= named == kernel.register_count


def test_object_gives_local_memory_and_stack(llvm_objects):
    kernels = read_object(llvm_objects["features"]).kernels
    kernels |= read_object(llvm_objects["shader"]).kernels
    assert (kernels["counts"].local_bytes, kernels["shader"].local_bytes) == (256, 0)
    assert kernels["branches"].stack_size > kernels["vectors"].stack_size == 0


def test_constant_tables_are_found_through_relocated_literals(llvm_objects):
    loaded = read_object(llvm_objects["features"])
    program = decode(loaded.kernels["tables"].code)
    literals = {n for each in program.instructions for group in each.groups for n in group.literals}
    for table in (struct.pack("<6i", 2, 3, 5, 7, 11, 13), struct.pack("<4i", 0, 1, 4, 9)):
        assert loaded.image.index(table) in literals


def test_texture_offsets_decode(llvm_objects):
    program = decode(read_object(llvm_objects["shader"]).kernels["shader"].code)
    fields = next(each.fetches[0].fields for each in program.instructions if each.fetches)
    assert [fields[f"offset_{axis}"] for axis in "xyz"] == [1, 2, 3]


def test_object_for_another_processor_is_rejected():
    with pytest.raises(CompileError, match="not for Cayman"):
        read_object(run_clang("kernel void k() {}", "-emit-obj", cpu="cypress"))


def test_kernel_without_end_round_trips_but_does_not_decode():
    """LLVM emits neither END nor clause addresses if a kernel ends with an ALU clause."""
    data = run_clang("kernel void k(volatile local int *l) { l[1] = 2; }", "-emit-obj")
    assert assemble(disassemble_object(data)).code == read_elf(data).code
    with pytest.raises(CompileError, match="cannot decode"):
        decode(read_object(data).kernels["k"].code)
