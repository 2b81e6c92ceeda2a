"""How `LlvmEmitter` finds the method for an op."""

from lanewise.backend.llvm import LlvmEmitter, emits
from lanewise.ir import Builder, Op


class BaseEmitter(LlvmEmitter):
    def emit_param(self, param):
        return f"%{param.name}"

    def emit_buffer(self, buffer):
        return f"%{buffer.allocation.name}"


class DerivedEmitter(BaseEmitter):
    def emit_shift(self, value):
        return self.emit_instruction("overridden")

    @emits(Op.XOR)
    def emit_xor(self, value):
        return self.emit_instruction("redeclared")


def emit_instructions(emitter):
    builder = Builder("f")
    x, y = builder.param("x"), builder.param("y")
    for value in (x << 1, x >> 1, x ^ y, x & y):
        emitter.emit_value(value)
    return [line.partition(" = ")[2] for line in emitter.lines]


def test_subclass_replaces_only_the_ops_that_it_overrides_or_declares():
    expected = ["overridden", "overridden", "redeclared", "and i64 %x, %y"]
    assert emit_instructions(DerivedEmitter()) == expected


def test_subclass_does_not_affect_its_base():
    expected = ["shl i64 %x, 1", "lshr i64 %x, 1", "xor i64 %x, %y", "and i64 %x, %y"]
    assert emit_instructions(BaseEmitter()) == expected
