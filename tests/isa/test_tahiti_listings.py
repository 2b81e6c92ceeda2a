"""AMD's listings from 2011, which include their machine code in comments."""

import re
from pathlib import Path

import pytest

from lanewise.isa.tahiti import assemble, decode, disassemble

LISTINGS = Path(__file__).parents[3] / "shared" / "listings"
pytestmark = pytest.mark.skipif(not LISTINGS.is_dir(), reason="../shared/listings is absent")


def read_listing(name):
    return (LISTINGS / f"tahiti_{name}.s").read_text()


def extract_commented_code(text):
    dwords = " ".join(re.findall(r"// [0-9A-F]{8}: ([0-9A-F ]+)", text)).split()
    return b"".join(bytes.fromhex(dword)[::-1] for dword in dwords)


def extract_labels_and_mnemonics(text):
    return re.findall(r"(?m)^label_\w+:|^  (?!asic|type)\w+|(?<= )label_\w+", text)


@pytest.mark.parametrize(
    ("name", "size", "count", "registers"),
    [("loop", 104, 23, (4, 8)), ("wide", 840, 145, (23, 22))],
)
def test_listing_assembles_to_its_own_hex_and_back(name, size, count, registers):
    text = read_listing(name)
    assembly = assemble(re.sub("//.*", "", text))
    assert assembly.code == extract_commented_code(text)
    assert (len(assembly.code), len(decode(assembly.code))) == (size, count)
    assert (assembly.vector_registers, assembly.scalar_registers) == registers
    assert assembly.shader_type == "PS"
    for address, line in assembly.lines.items():
        assert f"// {address:08X}:" in text.splitlines()[line - 1]
    assert extract_labels_and_mnemonics(disassemble(assembly.code, "amd")) == extract_labels_and_mnemonics(text)
    disassembly = disassemble(assembly.code)
    assert ".long" not in disassembly
    assert assemble(disassembly).code == assembly.code


def test_without_the_header_only_the_twelve_multiplies_change():
    text = read_listing("wide")
    headerless_code = assemble(re.sub(r"(?m)^(shader main|  asic.*|  type.*|end)", "", text)).code
    changes = [a ^ b for a, b in zip(headerless_code, extract_commented_code(text), strict=True) if a != b]
    assert changes == [0x02] * 12


@pytest.mark.parametrize(
    "reformat",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: re.sub(" +", "\t", text).rstrip(),
        str.upper,
    ],
)
def test_line_endings_whitespace_and_case_do_not_change_the_code(reformat):
    assert assemble(reformat(read_listing("wide"))).code == extract_commented_code(read_listing("wide"))
