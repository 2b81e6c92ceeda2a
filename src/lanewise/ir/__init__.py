"""The IR: types, ops, nodes, builder, text form, verifier and interpreter."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lanewise.ir.attributes import (
        ADDRESS_SPACES,
        INVALID_ALLOCATION,
        SMALL_BUFFER_BYTES,
        TRAP_ALLOCATION,
        AccessRole,
        AddressSpace,
        Allocation,
        AnnotationInfo,
        AnnotationKind,
        BoundsCheckInfo,
        Location,
        MemoryFlags,
        SyncKind,
        UninitOrigin,
        get_size_parameter,
    )
    from lanewise.ir.builder import Builder, Variable
    from lanewise.ir.instructions import (
        AccessCheck,
        AddressedOp,
        Annotation,
        Atomic,
        BoundsCheck,
        BufferBase,
        ExtractLane,
        ExtractResult,
        IndexedAccess,
        InsertLane,
        Intrinsic,
        Load,
        MaskedOp,
        MemoryAccess,
        Param,
        PointerProperty,
        Prefetch,
        PtrAdd,
        Scatter,
        Select,
        Shuffle,
        Store,
        Synchronization,
        TrapUnless,
        Uninit,
        VectorConstant,
        WorkItemId,
    )
    from lanewise.ir.intrinsics import MathFunction
    from lanewise.ir.nodes import (
        Body,
        Function,
        If,
        Jump,
        Operand,
        Region,
        Statement,
        Value,
        apply_op,
        compute_backward_slice,
        get_incoming_values,
        get_jump_targets,
        get_leaves,
        get_live_ins,
        is_pure,
        walk_instances,
        walk_statements,
        walk_values,
    )
    from lanewise.ir.ops import ACCESS_DESCRIPTIONS, MEMORY_OPS, AtomicUpdate, Effect, Op
    from lanewise.ir.rewrite import Rewriter
    from lanewise.ir.types import BOOL, F16, F32, F64, I8, I16, I32, I64, PTR, VOID, Type

__all__ = [
    "ACCESS_DESCRIPTIONS", "ADDRESS_SPACES", "BOOL", "F16", "F32", "F64", "I8", "I16", "I32", "I64",
    "INVALID_ALLOCATION", "MEMORY_OPS", "PTR", "SMALL_BUFFER_BYTES", "TRAP_ALLOCATION", "VOID",
    "AccessCheck", "AccessRole", "AddressSpace", "AddressedOp", "Allocation", "Annotation",
    "AnnotationInfo", "AnnotationKind", "Atomic", "AtomicUpdate", "Body", "BoundsCheck",
    "BoundsCheckInfo", "BufferBase", "Builder", "Effect", "ExtractLane", "ExtractResult",
    "Function", "If", "IndexedAccess", "InsertLane", "Intrinsic", "Jump", "Load", "Location",
    "MaskedOp", "MathFunction", "MemoryAccess", "MemoryFlags", "Op", "Operand", "Param",
    "PointerProperty", "Prefetch", "PtrAdd", "Region", "Rewriter", "Scatter", "Select", "Shuffle",
    "Statement", "Store", "SyncKind", "Synchronization", "TrapUnless", "Type", "Uninit",
    "UninitOrigin", "Value", "Variable", "VectorConstant", "WorkItemId", "apply_op", "compute_backward_slice",
    "get_incoming_values", "get_jump_targets", "get_leaves", "get_live_ins", "get_size_parameter",
    "is_pure", "walk_instances", "walk_statements", "walk_values",
]  # fmt: skip

_MODULE_NAMES = ("attributes", "types", "intrinsics", "ops", "nodes", "instructions", "builder", "rewrite")

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Import `name` on first use, because the runtime needs only `attributes` and `signature`."""
        for module_name in _MODULE_NAMES if name in __all__ else ():
            definitions = vars(importlib.import_module(f"{__name__}.{module_name}"))
            if name in definitions:
                return globals().setdefault(name, definitions[name])
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
