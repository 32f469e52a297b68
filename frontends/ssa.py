"""Statements over registers to blocks of SSA values, with block arguments only where live."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from xdsl.ir import Block, Operation, Region, SSAValue

from ..dialects import bulk, ptx
from ..dialects.dominance import Dominators
from ..dialects.ptx.opcodes import create_instruction
from .body import Body, Branch, Instruction, Statement
from .scopes import Register


@dataclass(eq=False)
class _Run:
    """The statements of one block."""

    statements: list[Statement] = field(default_factory=list[Statement])
    branch: Branch | None = None
    falls_through: bool = True
    successors: list[int] = field(default_factory=list[int])
    arguments: list[Register] = field(default_factory=list[Register])


def _split(statements: list[Statement]) -> list[_Run]:
    targets = {name for s in statements if isinstance(s, Branch) for name in s.targets}
    runs = [_Run()]
    starts: dict[str, int] = {}
    for statement in statements:
        run = runs[-1]
        if isinstance(statement, Instruction):
            if statement.at is ptx.NOWHERE and len(runs) > 1 and _is_dead_tail(runs, starts):
                # Nothing reaches the closing brace, so what follows the last exit joins it.
                runs.pop()
                runs[-1].statements += run.statements
                break
            run.statements.append(statement)
            if statement.form.effects == ptx.Effect.EXIT and statement.form.guard is None:
                run.falls_through = False
                runs.append(_Run())
        elif isinstance(statement, Branch):
            if statement.guard and statement.index:
                skip = ["not"] * ("not" not in statement.flags)
                starts[f" {len(runs)}"] = len(runs) + 1
                run.branch = Branch([f" {len(runs)}"], skip, statement.guard, None, ptx.NOWHERE)
                flags = [flag for flag in statement.flags if flag != "not"]
                statement = Branch(statement.targets, flags, None, statement.index, statement.at)
                runs.append(run := _Run())
            run.branch, run.falls_through = statement, statement.guard is not None
            runs.append(_Run())
        else:
            if isinstance(statement, ptx.LabelOp) and statement.label.data in targets:
                if run.statements or len(runs) == 1:
                    runs.append(run := _Run())
                starts[statement.label.data] = len(runs) - 1
            run.statements.append(statement)
    else:
        runs.pop()
    for index, run in enumerate(runs):
        run.successors = [starts[name] for name in run.branch.targets] if run.branch else []
        run.successors += [index + 1] * run.falls_through
    return runs


def _is_dead_tail(runs: list[_Run], starts: dict[str, int]) -> bool:
    entered = runs[-2].falls_through or len(runs) - 1 in starts.values()
    return not entered and not any(isinstance(s, Instruction) for s in runs[-1].statements)


def _rescue_declarations(runs: list[_Run], tree: Dominators) -> None:
    """Moves them up from blocks that nothing reaches, and that `dce` would delete."""

    def declares(statement: Statement) -> bool:
        labelled = isinstance(statement, ptx.DirectiveOp) and statement.directive.data.label
        return bool(labelled) or isinstance(statement, ptx.VarOp)

    reached = runs[0]
    for index, run in enumerate(runs):
        if tree.reachable(index):
            reached = run
        else:
            reached.statements += filter(declares, run.statements)
            run.statements = [s for s in run.statements if not declares(s)]


def _place_arguments(runs: list[_Run], tree: Dominators, inputs: list[Register]) -> None:
    written: dict[Register, list[int]] = defaultdict(list)
    exposed: dict[Register, list[int]] = defaultdict(list)
    for index in sorted(tree.postorder):
        run = runs[index]
        defined = dict.fromkeys(inputs if index == 0 else ())
        used: dict[Register, None] = {}
        for statement in run.statements:
            if isinstance(statement, Instruction):
                for register in statement.reads:
                    if register not in defined:
                        used[register] = None
                for register in statement.writes:
                    defined[register] = None
        selector = run.branch and (run.branch.guard or run.branch.index)
        if selector and selector not in defined:
            used[selector] = None
        for register in defined:
            written[register].append(index)
        for register in used:
            exposed[register].append(index)

    def needs_arguments(register: Register) -> bool:
        homes = written.get(register, ())
        return len(homes) > 1 or any(
            home == user or not tree.dominates(home, user)
            for home in homes
            for user in exposed[register]
        )

    merged = list(filter(needs_arguments, exposed))
    live, killed = [0] * len(runs), [0] * len(runs)
    for bit, register in enumerate(merged):
        for index in exposed[register]:
            live[index] |= 1 << bit
        for index in written[register]:
            killed[index] |= 1 << bit
    pending = dict.fromkeys(reversed(tree.postorder))
    while pending:
        index, _ = pending.popitem()
        for predecessor in tree.predecessors[index]:
            grown = live[predecessor] | (live[index] & ~killed[predecessor])
            if grown != live[predecessor]:
                live[predecessor] = grown
                pending.setdefault(predecessor)

    for bit, register in enumerate(merged):
        work, placed = written[register].copy(), set[int]()
        while work:
            for join in tree.frontiers[work.pop()]:
                if join not in placed and live[join] >> bit & 1:
                    placed.add(join)
                    runs[join].arguments.append(register)
                    work.append(join)


def build_region(body: Body) -> Region:
    runs = _split(body.statements)
    tree = Dominators([run.successors for run in runs])
    _rescue_declarations(runs, tree)
    _place_arguments(runs, tree, body.inputs)
    runs[0].arguments = body.inputs
    blocks = [Block(arg_types=[register.type for register in run.arguments]) for run in runs]
    undefined: dict[Register, ptx.UndefOp] = {}
    current: dict[Register, SSAValue | None] = {}

    def undef(register: Register) -> SSAValue:
        if register not in undefined:
            undefined[register] = ptx.UndefOp.of(register.type)
            undefined[register].result.name_hint = register.hint
        return undefined[register].result

    def values(registers: list[Register]) -> list[SSAValue]:
        return [undef(r) if (value := current.get(r)) is None else value for r in registers]

    def fill(run: _Run, block: Block) -> dict[Register, SSAValue | None]:
        """Returns the bindings to restore when the block's subtree is done."""
        shadowed: dict[Register, SSAValue | None] = {}

        def bind(registers: list[Register], defined: Sequence[SSAValue]) -> None:
            for register, value in zip(registers, defined, strict=True):
                bulk.set_valid_hint(value, register.hint)
                if register not in shadowed:
                    shadowed[register] = current.get(register)
                current[register] = value

        bind(run.arguments, block.args)
        ops: list[Operation] = []
        for statement in run.statements:
            if type(statement) is Instruction:
                types = [register.type for register in statement.writes]
                op = create_instruction(
                    statement.form, values(statement.reads), types, statement.at
                )
                bind(statement.writes, op.results)
                ops.append(op)
            elif isinstance(statement, Operation):
                ops.append(statement)
        edges = [(blocks[index], values(runs[index].arguments)) for index in run.successors]
        if (branch := run.branch) is None:
            ops.append((ptx.FallthroughOp if edges else ptx.EndOp).to(*edges))
        else:
            kind = ptx.BrxOp if branch.index else ptx.CondBraOp if branch.guard else ptx.BraOp
            register = branch.index or branch.guard
            selector = values([register])[0] if register else None
            ops.append(kind.to(*edges, selector=selector, flags=branch.flags, at=branch.at))
        bulk.fill(block, ops)
        return shadowed

    roots = [index for index in range(len(runs)) if tree.parent[index] < 0]
    work: list[int | dict[Register, SSAValue | None]] = list(reversed(roots))
    while work:
        item = work.pop()
        if isinstance(item, dict):
            current.update(item)
        else:
            work.append(fill(runs[item], blocks[item]))
            work += reversed(tree.children[item])
    first = blocks[0].first_op
    assert first is not None
    blocks[0].insert_ops_before(list(undefined.values()), first)
    return Region(blocks)
