"""Remove unlikely branches that floating-point range analysis proves are never taken.

    a = pi * (i & 255) / 256; if unlikely(|a| > 8192) { ... }    ->    a = ...

The math library keeps its slow paths in such branches, where they would prevent unrolling and the
sharing of work between a sine and a cosine.
"""

from lanewise.analysis.ranges import RangeAnalysis
from lanewise.ir import F16, Function, If, Op, Rewriter, Value, walk_instances
from lanewise.transform.context import PassContext

_FloatBounds = tuple[float, float]  # the minimum and the maximum of a finite value
_RELATIVE_ERROR, _ABSOLUTE_ERROR = 1e-5, 1e-30  # cover rounding and approximate division
_MAX_MAGNITUDE = 1e30
_MAX_EXPRESSION_DEPTH = 8


def _multiply_bounds(x: _FloatBounds, y: _FloatBounds) -> _FloatBounds:
    corners = [a * b for a in x for b in y]
    return min(corners), max(corners)


def _apply_op(op: Op, operands: list[_FloatBounds]) -> _FloatBounds | None:
    match op, operands:
        case Op.FNEG, [(low, high)]:
            return -high, -low
        case Op.FABS, [(low, high)]:
            return max(low, -high, 0), max(-low, high)
        case Op.FCONVERT, [x]:
            return x
        case Op.FADD, [x, y]:
            return x[0] + y[0], x[1] + y[1]
        case Op.FSUB, [x, y]:
            return x[0] - y[1], x[1] - y[0]
        case Op.FMUL, [x, y]:
            return _multiply_bounds(x, y)
        case Op.FMA | Op.MAD, [x, y, z]:
            return _apply_op(Op.FADD, [_add_rounding_error(_multiply_bounds(x, y)), z])
        case Op.FDIV | Op.FDIV_APPROX, [x, (low, high)] if low > _ABSOLUTE_ERROR or high < -_ABSOLUTE_ERROR:
            return _multiply_bounds(x, (1 / high, 1 / low))
    return None


def _add_rounding_error(bounds: _FloatBounds) -> _FloatBounds:
    low, high = bounds
    low_error, high_error = (abs(end) * _RELATIVE_ERROR + _ABSOLUTE_ERROR for end in bounds)
    return low - low_error, high + high_error


class _FloatRangeAnalysis:
    def __init__(self, ranges: RangeAnalysis) -> None:
        self.ranges = ranges

    def get_conversion_bounds(self, value: Value, branch: If) -> _FloatBounds:
        interval = self.ranges.get_interval(value.source, branch)
        half = 1 << value.source.type.bits - 1
        low, high = -half, half
        if not (interval.assumptions or interval.low.terms or interval.high.terms):
            low, high = interval.low.constant, interval.high.constant
        return (0, 2 * half) if value.op is Op.UITOFP and low < 0 else (low, high)

    def get_bounds(self, value: Value, branch: If, depth: int = 0) -> _FloatBounds | None:
        result: _FloatBounds | None = None
        if not value.type.is_float or value.type is F16 or depth > _MAX_EXPRESSION_DEPTH:
            return None
        if value.is_const:
            result = value.float_value, value.float_value
        elif value.op in (Op.SITOFP, Op.UITOFP):
            result = self.get_conversion_bounds(value, branch)
        else:
            operands = []
            for arg in value.operands:
                if not (operand := self.get_bounds(arg, branch, depth + 1)):
                    return None
                operands.append(operand)
            result = _apply_op(value.op, operands)
        if result and all(abs(end) < _MAX_MAGNITUDE for end in result):
            return _add_rounding_error(result)
        return None

    def is_never_taken(self, branch: If) -> bool:
        x, y = (self.get_bounds(arg, branch) for arg in branch.condition.source.operands)
        return bool(x and y and x[0] > y[1])


class _DeadBranchRemover(Rewriter):
    dead_branches: set[If]

    def rewrite_if(self, old: If) -> None:
        if old not in self.dead_branches:
            super().rewrite_if(old)


def fold_float_conditions(function: Function, context: PassContext) -> Function:
    unlikely_branches = [
        branch
        for branch in walk_instances(function.root.body, If)
        if branch.condition.op is Op.UNLIKELY and branch.condition.source.op is Op.FLT
    ]
    if not unlikely_branches:
        return function
    float_ranges = _FloatRangeAnalysis(context.create_range_analysis(function))
    rewriter = _DeadBranchRemover(function)
    rewriter.dead_branches = set(filter(float_ranges.is_never_taken, unlikely_branches))
    return rewriter.rewrite_function() if rewriter.dead_branches else function
