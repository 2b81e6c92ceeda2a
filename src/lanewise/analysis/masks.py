"""Per-lane implications between boolean values: which masks are equal, or subsets.

Each boolean gets a binary decision diagram (BDD) over the comparisons that it derives from. A block
parameter selects among its incoming values. A loop parameter gets the strongest of these inductive
invariants, where the loop's first boolean parameter is taken as its active mask:

    it is constant; it holds the lanes that have exited; it is a subset of the entry mask
"""

from collections import defaultdict
from itertools import starmap

from lanewise.ir import BOOL, Body, Function, If, Jump, Op, Region, Select, Value
from lanewise.ir.simplify import INVERSE_COMPARISONS, invert_comparison

BddNode = int
FALSE, TRUE = 0, 1
_MAX_BDD_OPERATIONS = 400_000
_CONSTANT, _EXITED_LANES, _SUBSET_OF_ENTRY, _UNCONSTRAINED = range(4)


class BddLimitError(Exception):
    """The BDD operation cache exceeded `_MAX_BDD_OPERATIONS` entries."""


class BddManager:
    """Reduced ordered BDDs, with newer variables nearer the root."""

    def __init__(self) -> None:
        self.variable_count = 0
        self._nodes = [(-1, FALSE, FALSE), (-1, TRUE, TRUE)]
        self._unique_table: dict[tuple[int, BddNode, BddNode], BddNode] = {}
        self._ite_cache: dict[tuple[BddNode, BddNode, BddNode], BddNode] = {}
        self._exists_cache: dict[tuple[BddNode, int], BddNode] = {}

    def _make_node(self, *node: int) -> BddNode:
        variable, low, high = node
        if low == high:
            return high
        node_index = self._unique_table.setdefault((variable, low, high), len(self._nodes))
        if node_index == len(self._nodes):
            self._nodes.append((variable, low, high))
        return node_index

    def create_variable(self) -> BddNode:
        self.variable_count += 1
        return self._make_node(self.variable_count - 1, FALSE, TRUE)

    def apply_ite(self, condition: BddNode, then: BddNode, otherwise: BddNode) -> BddNode:
        if condition <= TRUE or then == otherwise:
            return then if condition else otherwise
        key = condition, then, otherwise
        if key not in self._ite_cache:
            if len(self._ite_cache) > _MAX_BDD_OPERATIONS:
                raise BddLimitError
            top_variable = max(self._nodes[f][0] for f in key)
            cofactors = [self._nodes[f][1:] if self._nodes[f][0] == top_variable else (f, f) for f in key]
            self._ite_cache[key] = self._make_node(top_variable, *starmap(self.apply_ite, zip(*cofactors, strict=True)))
        return self._ite_cache[key]

    def apply_and(self, f: BddNode, g: BddNode) -> BddNode:
        return self.apply_ite(f, g, FALSE)

    def apply_and_not(self, f: BddNode, g: BddNode) -> BddNode:
        return self.apply_ite(g, FALSE, f)

    def is_subset(self, f: BddNode, g: BddNode) -> bool:
        return self.apply_and_not(f, g) == FALSE

    def apply_exists(self, f: BddNode, first_variable: int) -> BddNode:
        """Existentially quantify the variables of `f` from `first_variable` on."""
        variable, low, high = self._nodes[f]
        if variable < first_variable:
            return f
        if (f, first_variable) not in self._exists_cache:
            low = self.apply_exists(low, first_variable)
            high = self.apply_exists(high, first_variable)
            self._exists_cache[f, first_variable] = self.apply_ite(low, TRUE, high)
        return self._exists_cache[f, first_variable]


class MaskAnalysis:
    def __init__(self, function: Function) -> None:
        self._candidate_invariants: defaultdict[Value, int] = defaultdict(int)
        self._invariant_failed = True
        while self._invariant_failed:
            self._invariant_failed, self.bdd = False, BddManager()
            self._formulas: dict[object, BddNode] = {}
            self.predecessors: defaultdict[Region, list[Jump]] = defaultdict(list)
            self.region_of_param: dict[Value, Region] = {}
            self.edge_conditions: dict[Jump, BddNode] = {}  # when each jump exits its block
            # the first variable of a loop, or after a block
            self.first_variable: dict[Region, int] = {}
            self._visit_body(function.root.body)

    def get_formula(self, value: Value) -> BddNode:
        if value.is_const:
            return TRUE if value.bits else FALSE
        if value not in self._formulas:
            self._formulas[value] = self._compute_formula(value)
        return self._formulas[value]

    def _compute_formula(self, value: Value) -> BddNode:
        bdd, op = self.bdd, value.op
        if isinstance(value, Select):
            # A select of an undefined value will be replaced by its other value.
            if value.true_value.op is Op.UNDEF:
                return self.get_formula(value.false_value)
            if value.false_value.op is Op.UNDEF:
                return self.get_formula(value.true_value)
            return bdd.apply_ite(*map(self.get_formula, value.operands))
        if op in (Op.AND, Op.OR, Op.XOR):
            x, y = map(self.get_formula, value.operands)
            then = y if op is Op.AND else TRUE if op is Op.OR else bdd.apply_and_not(TRUE, y)
            return bdd.apply_ite(x, then, FALSE if op is Op.AND else y)
        if op not in INVERSE_COMPARISONS:
            return bdd.create_variable()
        if (negation := self._formulas.get(invert_comparison(value))) is not None:
            return bdd.apply_and_not(TRUE, negation)
        return self._formulas.setdefault((op, value.operands), bdd.create_variable())

    def _visit_body(self, body: Body) -> None:
        for node in body:
            if isinstance(node, Value):
                if node.type is BOOL:
                    self.get_formula(node)
            elif isinstance(node, Jump):
                self.predecessors[node.target].append(node)
            elif isinstance(node, If):
                self._visit_body(node.body)
            else:
                self.region_of_param |= dict.fromkeys(node.params, node)
                self._visit_loop(node) if node.op is Op.LOOP else self._visit_block(node)

    def _visit_block(self, block: Region) -> None:
        bdd, jumps, remaining = self.bdd, self.predecessors[block], TRUE
        self._visit_body(block.body)
        for jump in jumps:
            self.edge_conditions[jump] = (
                remaining if jump is jumps[-1] else bdd.apply_and(remaining, bdd.create_variable())
            )
            remaining = bdd.apply_and_not(remaining, self.edge_conditions[jump])
        for k in get_boolean_param_indices(block):
            merged = FALSE
            for jump in jumps:
                merged = bdd.apply_ite(self.edge_conditions[jump], self.get_formula(jump.operands[k]), merged)
            self._formulas[block.params[k]] = merged
        self.first_variable[block] = bdd.variable_count

    def _visit_loop(self, loop: Region) -> None:
        bdd, mask_indices = self.bdd, get_boolean_param_indices(loop)
        initial_masks = [self.get_formula(loop.operands[k]) for k in mask_indices]
        self.first_variable[loop] = bdd.variable_count
        candidates = self._candidate_invariants
        for k, initial in zip(mask_indices, initial_masks, strict=True):
            param, active_mask = loop.params[k], loop.params[mask_indices[0]]
            if candidates[param] == _EXITED_LANES and (param is active_mask or initial != FALSE):
                candidates[param] = _SUBSET_OF_ENTRY
            if candidates[param] == _EXITED_LANES:
                formula = bdd.apply_and_not(initial_masks[0], self.get_formula(active_mask))
            elif candidates[param] == _SUBSET_OF_ENTRY:
                formula = bdd.apply_and(initial_masks[0], bdd.create_variable())
            else:
                formula = initial if candidates[param] == _CONSTANT else bdd.create_variable()
            self._formulas[param] = formula
        self._visit_body(loop.body)
        for k, initial in zip(mask_indices, initial_masks, strict=True):
            candidate = candidates[loop.params[k]]
            for operands in (loop.operands, *(jump.operands for jump in self.predecessors[loop])):
                incoming_mask = self.get_formula(operands[k])
                incoming_active = self.get_formula(operands[mask_indices[0]])
                holds = (
                    incoming_mask == initial,
                    incoming_mask == bdd.apply_and_not(initial_masks[0], incoming_active),
                    bdd.is_subset(incoming_mask, initial_masks[0]),
                    True,
                )
                if not holds[candidate]:
                    candidates[loop.params[k]], self._invariant_failed = candidate + 1, True


def get_boolean_param_indices(region: Region) -> list[int]:
    return [k for k, param in enumerate(region.params) if param.type is BOOL]
