"""Known-bits analysis: the minimum number of trailing zero bits of each integer."""

from collections.abc import Mapping

from lanewise.ir import Function, Op, Param, Region, Select, Value, get_incoming_values, walk_statements

_MIN_OF_OPERANDS_OPS = frozenset((
    Op.ADD, Op.SUB, Op.OR, Op.XOR, Op.SMIN, Op.SMAX, Op.UMIN, Op.UMAX, Op.UREM, Op.SREM,
    Op.ZEXT, Op.SEXT, Op.SEXT_NSW, Op.TRUNC, Op.BITCAST,
))  # fmt: skip


class KnownTrailingZeros:
    """Trailing zero counts, indexed by value. `parameter_counts` is keyed by parameter name."""

    def __init__(self, function: Function, parameter_counts: Mapping[str, int] | None = None) -> None:
        self._parameter_counts = parameter_counts or {}
        self._incoming_values = get_incoming_values(function.root.body)
        order: list[Value] = []
        for node in walk_statements(function.root.body):
            if isinstance(node, Region):
                order += node.params
            elif isinstance(node, Value):
                order.append(node)
        # Start optimistically, so that an induction variable can keep its alignment.
        self._counts = {value: value.type.bits for value in order}
        changed = True
        while changed:
            changed = False
            for value in order:
                if (count := self._infer_count(value)) < self._counts[value]:
                    self._counts[value], changed = count, True

    def __getitem__(self, value: Value) -> int:
        if value.is_const and (bits := value.bits):
            return (bits & -bits).bit_length() - 1
        if value.is_const or value.op is Op.UNDEF:
            return value.type.bits
        if isinstance(value, Param):
            return self._parameter_counts.get(value.name, 0)
        return self._counts.get(value, 0)

    def _infer_count(self, value: Value) -> int:
        op = value.op
        if op in _MIN_OF_OPERANDS_OPS:
            return min([self[operand] for operand in value.operands])
        if op is Op.PHI:
            return min((self[source] for source in self._incoming_values.get(value, ())), default=0)
        if isinstance(value, Select):
            return min(self[value.true_value], self[value.false_value])
        if op is Op.AND:
            return max(self[value.lhs], self[value.rhs])
        if op is Op.MUL:
            return self[value.lhs] + self[value.rhs]
        if op is Op.SHL:
            return self[value.lhs] + (value.rhs.bits if value.rhs.is_const else 0)
        if op in (Op.LSHR, Op.ASHR) and value.rhs.is_const:
            return max(self[value.lhs] - value.rhs.bits, 0)
        return 0
