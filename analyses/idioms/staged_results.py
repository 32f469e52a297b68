"""Finds the loads that bring a GEMM's result back from shared memory, as CUTLASS's epilogues do."""

from xdsl.ir import Operation, SSAValue

from ...dialects import ptx
from ..elements.kernel import Kernel
from ..elements.nodes import core
from ..memory.accesses import accesses_of, may_overlap


def _gemm_stored(kernel: Kernel, store: ptx.InstructionOp) -> int:
    """Return the number of the GEMM whose results are all that a store writes, or else 0."""
    if store.opcode not in ("st", "stmatrix", "wmma"):
        return 0
    registers = [x for x in ptx.items(store.sources[1]) if isinstance(x, SSAValue)]
    nodes = [core(node) for register in registers for node in kernel.graph.parts(register)]
    gemms = {kernel.results.get(node, 0) for node in nodes}
    return gemms.pop() if len(gemms) == 1 else 0


def staged_results(kernel: Kernel) -> dict[ptx.Position, int]:
    """
    Map the position of each such load to the number of its GEMM. It reads memory that the result
    may have gone to, and that nothing else has written since.
    """
    addresses, found = kernel.addresses, dict[ptx.Position, int]()
    computed_from = {node.op for node in kernel.graph.live if node.users and not node.args}
    writes: list[tuple[Operation, int]] = []
    """Those since the first store of a result, each with its GEMM."""
    for op in kernel.with_effects if kernel.gemms else ():
        if not isinstance(op, ptx.InstructionOp) or op.form.space not in ("shared", None):
            continue
        if op.form.writes_memory:
            gemm = _gemm_stored(kernel, op)
            writes += [(op, gemm)] if writes or gemm else []
        elif writes and op in computed_from and ptx.Effect.READ in op.effects:
            reads = [r for r in accesses_of(addresses, op) if r.space == "shared" and r.base]
            for write, gemm in reversed(writes if reads else ()):
                if any(may_overlap(addresses, reads[0], w) for w in accesses_of(addresses, write)):
                    found |= {ptx.position(op): gemm} if gemm else {}
                    break
    return found
