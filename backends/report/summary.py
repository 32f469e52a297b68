"""The sentence with which a report opens: what the kernel computes, as far as the PTX tells."""

from collections.abc import Iterable
from itertools import groupby

from ...analyses.dataflow import UNNAMED
from ...analyses.memory.facts import Buffer
from . import words
from .dataflow import Dataflow, Node
from .descriptor import Kernel
from .folding import Folder, series

_MOST_STEPS = 16
_PHRASES = {
    "residual": "a residual", "column bias": "a bias", "row bias": "a bias",
    "bias or residual": "a bias or residual",
    "dequantise": "dequantisation", "reduction": "a reduction", UNNAMED: "unnamed arithmetic",
}  # fmt: skip


def _phrases(flow: Dataflow, node: Node) -> list[str]:
    """Name what a node does. Scaling and rounding are left out."""
    if node.kind == "gemm":
        ends = [node, *(source for source in flow.sources(node) if _prepares_c(flow, source))]
        roles = {role for end in ends for s in flow.sources(end) for role in flow.edges[s, end]}
        return [series(node.numbers, "G"), *["a residual"] * ("residual" in roles)]
    if node.kind in ("idiom", "near_miss"):
        name = words.idiom(node.name)
        return [name if node.kind == "idiom" else f"something close to {name}"]
    effects = () if _prepares_c(flow, node) else node.effects
    if UNNAMED in effects and all(target.kind == "output" for target in flow.targets(node)):
        effects = [UNNAMED]  # The steps of an inlined `log2f` look like a dequantisation.
    return list(dict.fromkeys(_PHRASES[effect] for effect in effects if effect in _PHRASES))


def _prepares_c(flow: Dataflow, node: Node) -> bool:
    """Return whether this is arithmetic that only makes the initial accumulators of GEMMs."""
    return node.kind == "arithmetic" and all("C" in flow.edges[node, x] for x in flow.targets(node))


def _gemms(kernel: Kernel, numbers: list[int]) -> str:
    gemms = [kernel.gemms[number - 1] for number in numbers]
    kinds = {gemm.structure.replace("_", "-").replace("dense", "") for gemm in gemms}
    count, kind = len(gemms) if gemms[1:] else "a", kinds.pop() if len(kinds) == 1 else ""
    noun = "GEMMs" if gemms[1:] else "GEMM"
    return words.clauses(count, kind, noun, f"({series(numbers, 'G')})", separator=" ")


def _chains(flow: Dataflow) -> dict[Node, tuple[str, list[Node]]]:
    """Find each GEMM, idiom and GEMM that have a name together. The key is the last GEMM."""

    def behind(nodes: list[Node]) -> list[Node]:
        return flow.upstream(nodes, lambda node: node.kind in ("arithmetic", "shared"))

    def of_kind(kind: str, nodes: Iterable[Node]) -> list[Node]:
        return sorted({node for node in nodes if node.kind == kind}, key=lambda node: node.lines)

    operands = {gemm: behind(flow.sources(gemm, "AB")) for gemm in of_kind("gemm", flow.nodes)}
    chains: dict[Node, tuple[str, list[Node]]] = {}
    taken: set[Node] = set()
    for idiom in (node for node in of_kind("idiom", flow.nodes) if "norm" not in node.name):
        before = behind(flow.sources(idiom))
        first, last = of_kind("gemm", before), [g for g in operands if idiom in operands[g]]
        after = of_kind("arithmetic", (node for gemm in last for node in operands[gemm]))
        members = [*first, *of_kind("arithmetic", before), idiom, *after, *last]
        # Attention may take several loops, as when only the last tiles need a causal mask.
        is_attention = "softmax" in idiom.name
        fits = len(first) == len(last) > 0 if is_attention else len(first) == 1 == len(last)
        if fits and set(first).isdisjoint(last) and taken.isdisjoint(members):
            chains[last[-1]] = "attention" if is_attention else "an MLP", members
            taken.update(members)
    return chains


def _steps(kernel: Kernel) -> list[str]:
    flow = Dataflow(kernel, Folder())
    chains = _chains(flow)
    chained = {node for _, members in chains.values() for node in members}
    steps: list[str] = []
    run: list[int] = []
    for node in (node for node in flow.nodes if node in chains or node not in chained):
        phrases = _phrases(flow, node)
        if node in chains:
            name, members = chains[node]
            phrases = [f"{name} ({', '.join(p for m in members for p in _phrases(flow, m))})"]
        elif node.kind == "gemm":
            steps, run = steps[: -1 if run else None], run + node.numbers
            steps.append(_gemms(kernel, run))
            phrases = phrases[1:]
        if phrases:
            steps, run = steps + phrases, []
    return [step for step, _ in groupby(steps)]


def _buffers(kernel: Kernel, verb: str, buffers: list[Buffer]) -> str:
    names = [kernel.known_as(buffer.name) for buffer in buffers if buffer.space != "local"]
    return f"{verb} {words.names(names)}" if names else ""


def summary(kernel: Kernel) -> str:
    steps = _steps(kernel)
    if len(steps) > _MOST_STEPS + 1:
        steps[_MOST_STEPS:] = [f"{len(steps) - _MOST_STEPS} more steps"]
    if kernel.mma and not kernel.gemms:
        steps.insert(0, "tensor-core multiplies whose shape is not known")
    computes = f"Computes {words.joined(steps)}." if steps else "Has no GEMM and no known idiom."
    reads = _buffers(kernel, "reads", [buffer for buffer in kernel.buffers if buffer.read])
    writes = _buffers(kernel, "writes", [buffer for buffer in kernel.buffers if buffer.written])
    memory = words.clauses(reads, writes, separator="; it ")
    return f"{computes} It {memory}." if memory else computes
