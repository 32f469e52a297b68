"""
The ptx dialect: all of PTX, as SSA over a control-flow graph, one op per instruction.

It is total and faithful: any PTX that ptxas accepts can be lifted, and what is emitted again
assembles to the same machine code. It does not optimise, and does not check modifiers and operand
types as ptxas does. `ptx.unknown` is its one escape hatch.
"""

from xdsl.ir import Dialect

from .branches import BraOp, BrxOp, CondBraOp, Edge, EndOp, FallthroughOp, TerminatorOp
from .builder import Builder
from .declarations import (
    Directive,
    DirectiveAttr,
    Header,
    HeaderAttr,
    Signature,
    SignatureAttr,
    Variable,
    VariableAttr,
    hint_for,
)
from .form import Form, FormAttr
from .instruction import CLASSES, InstructionOp
from .opcodes import (
    CvtOp,
    LdOp,
    MatrixOp,
    MemoryOp,
    MmaOp,
    MovOp,
    ShflOp,
    StOp,
    Tcgen05Op,
    UnknownOp,
    WgmmaOp,
    WmmaOp,
)
from .operands import (
    Address,
    Element,
    Float,
    Group,
    Negated,
    Not,
    Offset,
    Operand,
    Pair,
    Selected,
    Sink,
    Special,
    Symbol,
    Tied,
    Vector,
    items,
    leaves,
    substitute,
)
from .plain_opcodes import *  # noqa: F403
from .position import NOWHERE, Position, PositionAttr, error_at, position
from .structure import (
    DirectiveOp,
    FuncOp,
    LabelOp,
    ModuleOp,
    UndefOp,
    VarOp,
    find_entry,
    functions_in,
    modules_in,
)
from .table import Effect
from .types import CARRY, REGISTER_TYPES, TYPE_BITS, CarryType, is_float, width

INSTRUCTIONS = tuple(CLASSES.values())

PTX = Dialect(
    "ptx",
    [
        *(ModuleOp, FuncOp, VarOp, DirectiveOp, LabelOp, UndefOp),
        *(BraOp, CondBraOp, BrxOp, FallthroughOp, EndOp),
        *INSTRUCTIONS,
    ],
    [CarryType, DirectiveAttr, FormAttr, HeaderAttr, PositionAttr, SignatureAttr, VariableAttr],
)

__all__ = [
    "CARRY",
    "INSTRUCTIONS",
    "NOWHERE",
    "PTX",
    "REGISTER_TYPES",
    "TYPE_BITS",
    "Address",
    "BraOp",
    "BrxOp",
    "Builder",
    "CarryType",
    "CondBraOp",
    "CvtOp",
    "Directive",
    "DirectiveAttr",
    "DirectiveOp",
    "Edge",
    "Effect",
    "Element",
    "EndOp",
    "FallthroughOp",
    "Float",
    "Form",
    "FormAttr",
    "FuncOp",
    "Group",
    "Header",
    "HeaderAttr",
    "InstructionOp",
    "LabelOp",
    "LdOp",
    "MatrixOp",
    "MemoryOp",
    "MmaOp",
    "ModuleOp",
    "MovOp",
    "Negated",
    "Not",
    "Offset",
    "Operand",
    "Pair",
    "Position",
    "PositionAttr",
    "Selected",
    "ShflOp",
    "Signature",
    "SignatureAttr",
    "Sink",
    "Special",
    "StOp",
    "Symbol",
    "Tcgen05Op",
    "TerminatorOp",
    "Tied",
    "UndefOp",
    "UnknownOp",
    "VarOp",
    "Variable",
    "VariableAttr",
    "Vector",
    "WgmmaOp",
    "WmmaOp",
    "error_at",
    "find_entry",
    "functions_in",
    "hint_for",
    "is_float",
    "items",
    "leaves",
    "modules_in",
    "position",
    "substitute",
    "width",
]
