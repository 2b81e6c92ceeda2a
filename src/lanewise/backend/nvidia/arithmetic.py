"""Emit the arithmetic ops that have dedicated instructions on NVIDIA GPUs."""

import math
from abc import abstractmethod

from lanewise.backend.llvm import LlvmEmitter, emits
from lanewise.ir import F32, I32, I64, Load, Op, Select, Value

_APPROXIMATE_INSTRUCTIONS = {
    Op.SQRT_APPROX: "sqrt.approx.f32",
    Op.RSQRT: "rsqrt.approx.f32",
    Op.NATIVE_EXP2: "ex2.approx.ftz.f32",
    Op.NATIVE_LOG2: "lg2.approx.ftz.f32",
    Op.NATIVE_SIN: "sin.approx.ftz.f32",
    Op.NATIVE_COS: "cos.approx.ftz.f32",
}
_OPAQUE_OPS = (Op.PARAM, Op.FDIV_APPROX, *_APPROXIMATE_INSTRUCTIONS)
_PROPAGATING_OPS = (
    Op.FADD, Op.FSUB, Op.FMUL, Op.FDIV, Op.FMA, Op.MAD, Op.SQRT, Op.FNEG, Op.FABS,
    Op.EXTRACT_RESULT,
)  # fmt: skip
_ROUNDING_MODES = {Op.RINT: "rni", Op.FLOOR: "rmi", Op.CEIL: "rpi", Op.FTRUNC: "rzi"}
_MAX_VISITED_VALUES = 64
_MAX_NORMAL_DIVISOR = 2.0**126  # up to here, a float and its reciprocal are normal
ZERO_ARGUMENT = "%zero"  # a slot of the argument block that holds 0


def _is_never_constant(value: Value) -> bool:
    """Return whether `value` derives arithmetically from a value that ptxas cannot know."""
    worklist = [value]
    for value in worklist:
        if value.op in _OPAQUE_OPS or (isinstance(value, Load) and value.allocation.size is None):
            return True
        if value.op in _PROPAGATING_OPS and len(worklist) < _MAX_VISITED_VALUES:
            worklist += value.operands
    return False


class NvidiaArithmeticEmitter(LlvmEmitter):
    @abstractmethod
    def load_argument(self, name: str, type: str) -> str:
        """Load the slot `name` of the argument block."""

    def emit_inline_ptx(self, name: str, result_type: str, x: str) -> str:
        constraint = "f" if result_type == "float" else "r"
        return self.emit_instruction(
            f'call {result_type} asm "{name} $0, $1;", "={constraint},f"(float {x}) '
            "nounwind willreturn nosync memory(none)"
        )

    def emit_opaque_value(self, x: Value) -> str:
        """Hide `x` from ptxas. It folds more exactly than the hardware, so tiers would differ."""
        if _is_never_constant(x):
            return self.get_name(x)
        if x.op in (Op.FMUL, Op.FMA, Op.MAD) and x.rhs.is_const:  # hiding that factor is free
            first, factor = self.get_name(x.lhs), self.emit_opaque_value(x.rhs)
            if x.op is Op.FMUL:
                return self.emit_binary("fmul", F32, first, factor)
            _, _, addend = map(self.format_operand, x.operands)
            return self.emit_intrinsic("fma", F32, f"float {first}", f"float {factor}", addend)
        bits = self.emit_cast("bitcast", F32, self.get_name(x), I32)
        bits = self.emit_binary("or", I32, bits, self.load_argument(ZERO_ARGUMENT, "i32"))
        return self.emit_cast("bitcast", I32, bits, F32)

    @emits(*_APPROXIMATE_INSTRUCTIONS)
    def emit_approximation(self, value: Value) -> str:
        """Use the hardware's approximation for floats. None is accurate enough for doubles."""
        type, x = value.type, value.source
        if type is F32:
            instruction = _APPROXIMATE_INSTRUCTIONS[value.op]
            return self.emit_inline_ptx(instruction, "float", self.emit_opaque_value(x))
        root = self.emit_intrinsic("sqrt", type, self.format_operand(x))
        return root if value.op is Op.SQRT_APPROX else self.emit_binary("fdiv", type, "1.0", root)

    @emits(Op.FDIV_APPROX)
    def emit_approximate_division(self, value: Value) -> str:
        """Multiply by the reciprocal, after scaling both operands so that it is normal.

        Expanded here, the ops on the divisor can be hoisted out of loops, or folded.
        """
        if value.type is not F32:
            return self.emit_binary("fdiv", value.type, *self.get_operand_names(value))

        def format_float(float_value: float) -> str:
            return self.get_name(value.builder.const(F32, float_value))

        y, limit = value.rhs, _MAX_NORMAL_DIVISOR
        magnitude = self.emit_intrinsic("fabs", F32, self.format_operand(y))
        is_tiny = self.emit_i1_comparison("fcmp olt", F32, magnitude, format_float(1 / limit))
        is_huge = self.emit_i1_comparison("fcmp ogt", F32, magnitude, format_float(limit))
        scale = self.emit_select(F32, is_tiny, format_float(2.0**24), format_float(1))
        scale = self.emit_select(F32, is_huge, format_float(0.25), scale)
        is_power_of_two = y.is_const and abs(math.frexp(y.float_value)[0]) == 0.5
        if is_power_of_two and 1 / limit < abs(y.float_value) < limit:
            reciprocal = format_float(1 / y.float_value)
        else:
            divisor = self.emit_binary("fmul", F32, self.emit_opaque_value(y), scale)
            reciprocal = self.emit_inline_ptx("rcp.approx.ftz.f32", "float", divisor)
        dividend = self.emit_binary("fmul", F32, self.get_name(value.lhs), scale)
        return self.emit_binary("fmul", F32, dividend, reciprocal)

    @emits(Op.MAD)
    def emit_mad(self, value: Value) -> str:
        return self.emit_intrinsic("fma", value.type, *map(self.format_operand, value.operands))

    @emits(Op.UMULH)
    def emit_unsigned_high_product(self, value: Value) -> str:
        """Use two hardware multiplications instead of four for a 32-bit constant factor."""
        factor = value.rhs
        if value.type is not I64 or not factor.is_const or factor.bits > I32.mask:
            return self.emit_high_product(value)
        x = self.get_name(value.lhs)
        halves = self.emit_binary("and", I64, x, str(I32.mask)), self.emit_high_word(x)
        low, high = (self.emit_binary("mul", I64, half, str(factor.bits)) for half in halves)
        return self.emit_high_word(self.emit_binary("add", I64, high, self.emit_high_word(low)))

    def emit_high_word(self, x: str) -> str:
        return self.emit_binary("lshr", I64, x, "32")

    def emit_float_min_max(self, value: Value) -> str:
        """Use the hardware's min or max, which differs from the IR's only for signed zeros."""
        type, constants = value.type, [x.float_value for x in value.operands if x.is_const]
        cannot_tie = any(abs(constant) > 0 for constant in constants)
        if not cannot_tie and (constants or type is not F32):
            return super().emit_float_min_max(value)
        name = "minimumnum" if value.op is Op.FMIN else "maximumnum"
        selected = self.emit_intrinsic(name, type, *map(self.format_operand, value.operands))
        if cannot_tie:
            return selected
        x, y = self.get_operand_names(value)
        return self.emit_select(type, self.emit_i1_comparison("fcmp oeq", type, x, y), x, selected)

    def emit_select_op(self, select: Select) -> str:
        """Match `x > 0 ? fmin(x, 1) : 0` to the free `.sat` modifier of x's instruction."""
        condition, capped, zero = select.condition, select.true_value, select.false_value
        if (
            select.type is F32
            and capped.op is Op.FMIN
            and capped.rhs.is_const
            and capped.rhs.float_value == 1
            and zero.is_constant_equal(0)
            and condition.op is Op.FLT
            and condition.operands == (zero, capped.lhs)
        ):
            return self.emit_call("llvm.nvvm.saturate.f", "float", self.format_operand(capped.lhs))
        return super().emit_select_op(select)

    def emit_float_to_int(self, value: Value) -> str:
        """Use `cvt` up to 32 bits: it saturates, gives 0 for NaN, and absorbs a rounding op."""
        x = value.source
        if x.type is not F32 or not 8 <= value.type.bits <= 32:
            return super().emit_float_to_int(value)
        mode, source = (_ROUNDING_MODES[x.op], x.source) if x.op in _ROUNDING_MODES else ("rzi", x)
        name = f"cvt.{mode}.{'s' if value.op is Op.FPTOSI else 'u'}{value.type.bits}.f32"
        word = self.emit_inline_ptx(name, "i32", self.get_name(source))
        return word if value.type is I32 else self.emit_cast("trunc", I32, word, value.type)
