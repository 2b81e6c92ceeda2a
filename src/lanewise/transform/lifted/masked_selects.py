"""Remove the selects that only preserve inactive lanes, where a use does not demand those lanes.

    v = select(m, new, old); use(select(m & c, v, undef))    ->    use(new)

Lifted GCN code blends every result into its register, which hides strides and uniformity. If the
inactive lanes are needed later, the select stays and a loop carries both variants. Equivalent masks
are also merged into one value, which shows where EXEC is restored.
"""

from lanewise.analysis.masks import FALSE, TRUE, BddLimitError, BddNode, MaskAnalysis, get_boolean_param_indices
from lanewise.ir import BOOL, Function, Jump, Op, Region, Rewriter, Select, Value, walk_instances, walk_values
from lanewise.transform.context import PassContext

_MAX_PARAM_VARIANTS = 4


def _match_masked_read(select: Select) -> tuple[Value, bool] | None:
    """If one side of `select` is undef, return the other side and the condition's value there."""
    if select.false_value.op is Op.UNDEF:
        return select.true_value, True
    return (select.false_value, False) if select.true_value.op is Op.UNDEF else None


class _DemandedLaneSimplifier:
    """Finds a simpler value that equals a given one in the lanes of a mask."""

    def __init__(self, masks: MaskAnalysis) -> None:
        self.masks, self.bdd = masks, masks.bdd
        self.variants: dict[Value, dict[BddNode, Value]] = {}
        self.added_params: dict[Region, list[tuple[Value, list[Value]]]] = {}

    def simplify_value(self, value: Value, mask: BddNode) -> Value:
        if value.type is BOOL:
            return value
        while isinstance(value, Select):
            if read := _match_masked_read(value):
                value = read[0]
            elif self.bdd.is_subset(mask, condition := self.masks.get_formula(value.condition)):
                value = value.true_value
            elif not self.bdd.apply_and(mask, condition):
                value = value.false_value
            else:
                return value
        return self.simplify_param(value, mask) if value.op is Op.PHI else value

    def simplify_param(self, param: Value, mask: BddNode) -> Value:
        masks, bdd, region = self.masks, self.bdd, self.masks.region_of_param[param]
        predecessors: list[Region | Jump] = [*masks.predecessors[region]]
        demanded = bdd.apply_exists(mask, masks.first_variable[region])
        if region.op is Op.BLOCK:
            demanded_by_edge = [
                bdd.apply_and(demanded, masks.edge_conditions[jump]) for jump in masks.predecessors[region]
            ]
        else:
            predecessors.append(region)
            demanded_by_edge = [demanded] * len(predecessors)
            for k in get_boolean_param_indices(region)[:1]:
                active_mask = masks.get_formula(region.params[k])
                is_invariant = active_mask == masks.get_formula(region.operands[k])
                if not is_invariant and bdd.is_subset(mask, active_mask):
                    demanded = active_mask
                    demanded_by_edge = [masks.get_formula(p.operands[k]) for p in predecessors]
        variants = self.variants.setdefault(param, {})
        if demanded in variants or demanded == TRUE or len(variants) >= _MAX_PARAM_VARIANTS:
            return variants.get(demanded, param)
        variants[demanded] = variant = Value(Op.PHI, param.type, (), None, param.builder, param.scope)
        param_index = region.params.index(param)
        incoming_values = [predecessor.operands[param_index] for predecessor in predecessors]
        args = list(map(self.simplify_value, incoming_values, demanded_by_edge))
        if region.op is Op.BLOCK and args == incoming_values:
            variants[demanded] = param
        else:
            self.added_params.setdefault(region, []).append((variant, args))
        return variants[demanded]

    def add_region_params(self) -> None:
        for region, columns in self.added_params.items():
            region.params += [variant for variant, _ in columns]
            for row, jump in enumerate(self.masks.predecessors[region]):
                jump.operands += tuple(args[row] for _, args in columns)
            if region.op is Op.LOOP:
                region.operands += tuple(args[-1] for _, args in columns)


class _MaskedSelectEliminator(Rewriter):
    def __init__(self, function: Function, replacements: dict[Value, Value], formulas: dict[Value, BddNode]) -> None:
        super().__init__(function)
        self.replacements, self.formulas = replacements, formulas
        self.canonical_masks = {FALSE: self.builder.false, TRUE: self.builder.true}

    def canonicalize_mask(self, old: Value, new: Value) -> Value:
        if (formula := self.formulas.get(old)) is None:
            return new
        if formula not in self.canonical_masks or not self.canonical_masks[formula].scope.is_open:
            self.canonical_masks[formula] = new
        return self.canonical_masks[formula]

    def rewrite_value(self, old: Value) -> Value:
        if old in self.replacements:
            return self.map_value(self.replacements[old])
        new = super().rewrite_value(old)
        return self.canonicalize_mask(old, new) if self.builder.reachable else new

    def bind_params(self, region: Region, new: list[Value]) -> None:
        if self.builder.reachable:
            new = list(map(self.canonicalize_mask, region.params, new))
        super().bind_params(region, new)


def eliminate_masked_selects(function: Function, context: PassContext) -> Function:
    selects = walk_instances(function.root.body, Select)
    reads = {select: read for select in selects if (read := _match_masked_read(select))}
    replacements: dict[Value, Value] = {select: source for select, (source, _) in reads.items()}
    try:
        masks = MaskAnalysis(function)
        simplifier, simplified = _DemandedLaneSimplifier(masks), replacements.copy()
        for select, (source, taken) in reads.items():
            lanes = masks.get_formula(select.condition)
            lanes = lanes if taken else masks.bdd.apply_and_not(TRUE, lanes)
            simplified[select] = simplifier.simplify_value(source, lanes)
        all_values = (*walk_values(function.root.body), *masks.region_of_param)
        formulas = {value: masks.get_formula(value) for value in all_values if value.type is BOOL}
    except BddLimitError:
        return _MaskedSelectEliminator(function, replacements, {}).rewrite_function()
    simplifier.add_region_params()
    return _MaskedSelectEliminator(function, simplified, formulas).rewrite_function()
