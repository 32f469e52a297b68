"""Modules, functions, variables, labels and directives."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from xdsl.dialects.builtin import ArrayAttr, StringAttr
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    prop_def,
    region_def,
    result_def,
    traits_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import IsolatedFromAbove, NoTerminator, Pure

from ..bulk import collector_paused, operands_of, operations
from ..diagnostics import parse_errors_without_traceback, source_file
from ..dominance import Dominators
from .assembly import checked_module_text
from .branches import TerminatorOp
from .declarations import (
    Directive,
    DirectiveAttr,
    Header,
    HeaderAttr,
    Signature,
    SignatureAttr,
    Variable,
    VariableAttr,
)
from .form import Form, FormAttr
from .names import choose_kernel
from .position import NOWHERE, PositionAttr, invalid, parse_position, spell_position


@irdl_op_definition
class ModuleOp(IRDLOperation):
    """
    One PTX module: its header, and its variables, functions and directives in order.

        ptx.module <version = "8.5", target = ["sm_90"], address_size = 64> { ... }
    """

    name = "ptx.module"
    header = prop_def(HeaderAttr)
    body = region_def("single_block")
    traits = traits_def(NoTerminator(), IsolatedFromAbove())

    def __init__(self, header: Header, body: Region):
        super().__init__(properties={"header": HeaderAttr(header)}, regions=[body])

    @property
    def functions(self) -> list[FuncOp]:
        """Those with a body."""
        return [op for op in self.body.ops if isinstance(op, FuncOp) and op.body.first_block]

    @property
    def variables(self) -> list[Variable]:
        return [op.variable.data for op in self.body.ops if isinstance(op, VarOp)]

    @classmethod
    def parse(cls, parser: Parser) -> ModuleOp:
        with parse_errors_without_traceback(), collector_paused(), checked_module_text(parser):
            header = HeaderAttr.parse_parameter(parser)
            body = parser.parse_region()
            if body.first_block is not body.last_block:
                parser.raise_error("a ptx.module has a single block")
        return cls(header, body if body.first_block else Region(Block()))

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        self.header.print_parameter(printer)
        printer.print_string(" ")
        with collector_paused():
            printer.print_region(self.body, print_empty_block=False)


class _IsolatedFunction(IsolatedFromAbove):
    """Leaves the check to `FuncOp.verify_`, whose walk over the operands is there anyway."""

    def verify(self, op: Operation) -> None:
        pass


@irdl_op_definition
class FuncOp(IRDLOperation):
    """
    A kernel or a function (ISA 11.2); a declaration has no blocks. Parameters are symbols, read
    with `ld.param`, except those in `.reg` space, which are the first block's arguments.

        ptx.func <name = "k", kind = "entry"> (<name = "out", space = "param", type = "u64">) {...}
    """

    name = "ptx.func"
    signature = prop_def(SignatureAttr)
    inputs = prop_def(ArrayAttr[VariableAttr])
    outputs = prop_def(ArrayAttr[VariableAttr])
    at = prop_def(PositionAttr)
    body = region_def()
    traits = traits_def(_IsolatedFunction())

    def __init__(
        self,
        signature: Signature,
        params: Sequence[Variable],
        returns: Sequence[Variable],
        body: Region,
        at: PositionAttr = NOWHERE,
    ):
        properties = {
            "signature": SignatureAttr(signature),
            "inputs": ArrayAttr(map(VariableAttr, params)),
            "outputs": ArrayAttr(map(VariableAttr, returns)),
            "at": at,
        }
        super().__init__(properties=properties, regions=[body])

    @property
    def symbol(self) -> str:
        return self.signature.data.name

    @property
    def is_entry(self) -> bool:
        return self.signature.data.kind == "entry"

    @property
    def params(self) -> list[Variable]:
        return [param.data for param in self.inputs]

    @property
    def returns(self) -> list[Variable]:
        return [param.data for param in self.outputs]

    @property
    def variables(self) -> list[Variable]:
        """Those declared in the body. Their names are unique in it, and hide the module's."""
        return [op.variable.data for op in self.operations() if type(op) is VarOp]

    def forms(self) -> list[Form]:
        """Return the forms of the instructions, with few repeats."""
        found = [op.properties.get("form") for op in self.operations()]
        distinct = dict(zip(map(id, found), found, strict=True))
        return [form.data for form in distinct.values() if isinstance(form, FormAttr)]

    @property
    def module(self) -> ModuleOp:
        module = self.parent_op()
        assert isinstance(module, ModuleOp)
        return module

    def operations(self) -> Iterator[Operation]:
        """Yield the ops of all blocks in source order, without entering their regions."""
        return operations(self.body.blocks)

    def verify(self, verify_nested_ops: bool = True) -> None:
        # Before xDSL finds the same, and answers with a traceback.
        if not all(isinstance(block.last_op, TerminatorOp) for block in self.body.blocks):
            raise invalid(self, "each block must end in a branch or ptx.end")
        super().verify(verify_nested_ops)

    def verify_(self) -> None:
        if not isinstance(self.parent_op(), ModuleOp | None):
            raise invalid(self, "it must stand in a ptx.module")
        blocks = list(self.body.blocks)
        if not blocks:
            return
        if len(blocks[0].args) != sum(len(param.registers) for param in self.params):
            raise invalid(self, "the first block's arguments must be the .reg parameters")
        index = {block: number for number, block in enumerate(blocks)}
        tree = Dominators([[index[s] for s in b.last_op.successors] for b in blocks if b.last_op])
        if tree.predecessors[0]:
            raise invalid(self, "the first block cannot be a branch target")
        defined_in: dict[SSAValue, int] = {}
        unchecked = list(operations(b for b in blocks if not tree.reachable(index[b])))
        for number in reversed(tree.postorder):
            defined_in.update(dict.fromkeys(blocks[number].args, number))
            for op in operations([blocks[number]]):
                if op.regions:
                    unchecked.append(op)
                for operand in operands_of(op):
                    home = defined_in.get(operand, -1)
                    if home != number and (home < 0 or not tree.dominates(home, number)):
                        name = f"%{operand.name_hint}" if operand.name_hint else "a value"
                        raise invalid(op, f"it uses {name} where that may not be defined")
                for result in op.results:
                    defined_in[result] = number
        for op in (nested for outer in unchecked for nested in outer.walk()):
            if not all(self.is_ancestor(operand.owner) for operand in op.operands):
                raise invalid(op, "it uses a value from outside its function")

    @classmethod
    def parse(cls, parser: Parser) -> FuncOp:
        def variables() -> list[Variable]:
            return parser.parse_comma_separated_list(
                parser.Delimiter.PAREN, lambda: VariableAttr.parse_parameter(parser)
            )

        signature = SignatureAttr.parse_parameter(parser)
        params = variables()
        returns = variables() if parser.parse_optional_punctuation("->") else []
        at = parse_position(parser)
        attributes = parser.parse_optional_attr_dict_with_keyword()
        function = cls(signature, params, returns, parser.parse_optional_region() or Region(), at)
        function.attributes |= attributes.data if attributes else {}
        return function

    def print(self, printer: Printer) -> None:
        def variables(opening: str, params: ArrayAttr[VariableAttr]) -> None:
            def variable(param: VariableAttr) -> None:
                printer.print_string("\n")
                param.print_parameter(printer)

            printer.print_string(opening)
            with printer.in_parens(), printer.indented(2):
                printer.print_list(params, variable, ",")

        printer.print_string(" ")
        self.signature.print_parameter(printer)
        variables(" ", self.inputs)
        if self.outputs:
            variables(" -> ", self.outputs)
        printer.print_string(spell_position(self))
        printer.print_op_attributes(self.attributes, print_keyword=True)
        if self.body.first_block:
            printer.print_string(" ")
            printer.print_region(self.body)


@irdl_op_definition
class VarOp(IRDLOperation):
    """
    A variable of a module or function (ISA 5.4).

        ptx.var <name = "tile", space = "shared", type = "b8", dims = [1024], align = 16>
    """

    name = "ptx.var"
    variable = prop_def(VariableAttr)

    def __init__(self, variable: Variable):
        super().__init__(properties={"variable": VariableAttr(variable)})

    @classmethod
    def parse(cls, parser: Parser) -> VarOp:
        return cls(VariableAttr.parse_parameter(parser))

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        self.variable.print_parameter(printer)


@irdl_op_definition
class DirectiveOp(IRDLOperation):
    """
    Debug information, a pragma, an alias or a call prototype (ISA 11.3 to 11.7).

        ptx.directive <name = "loc", args = [1, 20, 2]>
    """

    name = "ptx.directive"
    directive = prop_def(DirectiveAttr)

    @classmethod
    def of(cls, directive: Directive) -> DirectiveOp:
        return cls.create(properties={"directive": DirectiveAttr(directive)})

    @classmethod
    def parse(cls, parser: Parser) -> DirectiveOp:
        return cls.of(DirectiveAttr.parse_parameter(parser))

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        self.directive.print_parameter(printer)


@irdl_op_definition
class LabelOp(IRDLOperation):
    """
    A label, which counts as a statement: `ptx.label "$L__BB0_2" at 40:17`. Branches name blocks,
    and use a label at a block's start for it; debug sections refer to labels anywhere.
    """

    name = "ptx.label"
    label = prop_def(StringAttr)
    at = prop_def(PositionAttr)

    @classmethod
    def of(cls, label: str, at: PositionAttr = NOWHERE) -> LabelOp:
        return cls.create(properties={"label": StringAttr(label), "at": at})

    @classmethod
    def parse(cls, parser: Parser) -> LabelOp:
        return cls.of(parser.parse_str_literal(), parse_position(parser))

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_string_literal(self.label.data)
        printer.print_string(spell_position(self))


@irdl_op_definition
class UndefOp(IRDLOperation):
    """What a register holds before it is written: `%x = ptx.undef : i32`. It emits nothing."""

    name = "ptx.undef"
    result = result_def()
    traits = traits_def(Pure())
    assembly_format = "attr-dict `:` type($result)"

    @classmethod
    def of(cls, register_type: Attribute) -> UndefOp:
        return cls.create(result_types=[register_type])


def modules_in(root: Operation) -> list[ModuleOp]:
    """Return the PTX modules at or under `root`."""
    if isinstance(root, ModuleOp):
        return [root]
    nested = (op for region in root.regions for block in region.blocks for op in block.ops)
    return [module for op in nested for module in modules_in(op)]


def functions_in(root: Operation) -> list[FuncOp]:
    """Return the kernels and functions with a body at or under `root`."""
    if isinstance(root, FuncOp):
        return [root]
    return [function for module in modules_in(root) for function in module.functions]


def find_entry(root: Operation, name: str | None = None) -> FuncOp:
    """Return the only kernel, or the one that `name` stands for; see `choose_kernel`."""
    kernels = [function for function in functions_in(root) if function.is_entry]
    named = [(kernel.symbol, _target_of(kernel)) for kernel in kernels]
    return kernels[choose_kernel(named, name, source_file(root))]


def _target_of(function: FuncOp) -> str:
    module = function.parent_op()
    return "".join(module.header.data.target[:1]) if isinstance(module, ModuleOp) else ""
