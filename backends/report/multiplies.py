"""The sections on phases and GEMMs."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import chain, groupby
from typing import NamedTuple

from ...analyses.memory.facts import Operands, Placement, Source
from ...analyses.ranges import spell_bytes
from . import words
from .descriptor import Gemm, Kernel, Phase, Stretch
from .document import Link, Section, Table, Text
from .folding import Folder, common_step, evenly, series, span

_HISTOGRAM_LETTERS = 35


def sources_of(operands: Operands) -> Iterator[tuple[str, Source]]:
    for role, sources in (("A", operands.a), ("B", operands.b), ("C", operands.c)):
        yield from ((role, source) for source in sources)


def gemms_by_line(kernel: Kernel) -> dict[int, int]:
    return {line: gemm.index for gemm in kernel.gemms for *_, line in gemm.steps}


def shape(gemm: Gemm) -> str:
    return f"{gemm.m}x{gemm.n}x{gemm.k}"


def cut_of(steps: Sequence[Gemm] | Sequence[Phase]) -> str:
    """Return the option of `xdsl-ptx cut` that takes all these GEMMs or phases, if there is one."""
    options = list(dict.fromkeys(step.cut or "" for step in steps))
    if len(options) == 1 or not all(option.startswith("--phases ") for option in options):
        return options[0] if len(options) == 1 else ""
    parts = [option.removeprefix("--phases ") for option in options]
    # Adjacent phases would be spelled as a range, which is one cut and not one for each.
    spelled = series(map(int, parts)) if all(map(str.isdecimal, parts)) else "-"
    return f"--phases {','.join(parts) if '-' in spelled else spelled}"


def _histogram(stretch: Stretch | None, fold: Folder) -> str:
    if stretch is None:
        return ""
    counts = Counter[str]()
    for mnemonic, count in stretch.opcodes.items():
        counts[mnemonic.partition(".")[0]] += count
    parts = [f"{count} {opcode}" for opcode, count in counts.most_common()]
    while fold.enabled and len(parts) > 1 and len(", ".join(parts)) > _HISTOGRAM_LETTERS:
        parts.pop()
    return ", ".join(parts)


def _size(stretch: Stretch | None) -> Text:
    return Link(str(stretch.size), stretch.lines) if stretch else "0"


def _joined_by_gemm(groups: list[list[Phase]], fold: Folder) -> list[list[Phase]]:
    """Make one row of a GEMM that the compiler's scheduling has cut into uneven phases."""
    if not fold.enabled:
        return groups
    rows: list[list[Phase]] = []
    for gemms, adjacent in groupby(groups, lambda group: {n for p in group for n in p.gemms}):
        parts = list(adjacent)
        phases = sorted(chain(*parts), key=lambda phase: phase.index)
        contiguous = phases[-1].index - phases[0].index + 1 == len(phases)
        uneven = phases[0].grid != phases[-1].grid
        rows += [phases] if len(gemms) == 1 and contiguous and uneven else parts
    return rows


def phase_section(kernel: Kernel, fold: Folder) -> Section:
    def likeness(phase: Phase) -> Hashable:
        size = phase.epilogue and phase.epilogue.size
        return phase.instruction, phase.mma, phase.grid, size, _histogram(phase.epilogue, fold)

    columns = ("phase", "statements", "lines", "mma", "A x B", "chains", "grid", "GEMM")
    table = Table((*columns, "epilogue", "its commonest opcodes"), [])
    if kernel.prologue:
        table.rows.append(
            ["start", *[""] * 7, _size(kernel.prologue), _histogram(kernel.prologue, fold)]
        )
    groups = _joined_by_gemm(fold.runs(kernel.phases, likeness), fold)
    for group in groups:
        first, last = group[0], group[-1]
        alike = likeness(first) == likeness(last)
        grid, followed = (first.grid, first) if alike else (None, last)
        chains = Counter(grid.chains if grid else ())
        table.rows.append(
            [
                Link(series(phase.index for phase in group), first.lines, cut_of(group)),
                words.inclusive(span(phase.statements for phase in group)),
                words.lines_link(span(phase.lines for phase in group)),
                str(first.mma) if alike else f"{sum(phase.mma for phase in group)} in all",
                f"{grid.a_fragments}x{grid.b_fragments}" if grid else "",
                words.listed((f"{count} of {length}" for length, count in chains.items()), 1),
                grid.kind if grid else "",
                series((gemm for phase in group for gemm in phase.gemms), "G"),
                _size(followed.epilogue),
                _histogram(followed.epilogue, fold),
            ]
        )
    note = words.clauses(
        any(len(gemm.phases) > 1 for gemm in kernel.gemms)
        and "A phase is a run of adjacent multiplies that `cut` can name; a GEMM may span several.",
        any(len(group) > 1 and likeness(group[0]) == likeness(group[-1]) for group in groups)
        and "Counts are for each phase of a row.",
        any(phase.grid and phase.grid.kind == "banded" for phase in kernel.phases)
        and "In a banded grid not every A fragment meets every B, as with any two k-steps.",
        *{
            f"The fragments of {phase.instruction} are not known, so it is in no GEMM.": None
            for phase in kernel.phases
            if not phase.grid
        },
        separator=" ",
    )
    return Section("Phases", [table, note] if kernel.phases else [])


def gemm_groups(kernel: Kernel, fold: Folder) -> list[list[Gemm]]:
    """GEMMs that repeat one another: in shape, in what they read and in what reads them."""
    readers: dict[int, set[Hashable]] = defaultdict(set)
    for gemm in kernel.gemms:
        for role, source in sources_of(gemm.operands):
            if source.gemm:
                readers[source.gemm].add((role, shape(gemm)))

    def likeness(gemm: Gemm) -> Hashable:
        sources = frozenset(
            (role, s.kind, s.through, s.placement and (s.placement.buffer, s.placement.strides))
            for role, s in sources_of(gemm.operands)
        )
        pattern = (gemm.structure, gemm.bandwidths, gemm.mma, gemm.instruction, gemm.loop)
        return shape(gemm), pattern, gemm.siblings, sources, frozenset(readers[gemm.index])

    return fold.many(kernel.gemms, likeness)


def structure(gemm: Gemm) -> str:
    if gemm.structure == "dense":
        return "dense"
    tile = gemm.instruction
    cells = (gemm.m // tile.m) * (gemm.n // tile.n) * len({step[2] for step in gemm.steps})
    reach = gemm.bandwidths and "{} left and {} right of the diagonal".format(*gemm.bandwidths)
    where = f" in {gemm.sparse_operand.upper()}" if gemm.sparse_operand else ""
    tiles = words.clauses(f"{gemm.mma} of {cells} tiles", reach, separator=", ")
    return f"{gemm.structure.replace('_', '-')}{where} ({tiles})"


def together(kernel: Kernel, gemm: Gemm) -> str:
    n = sum(kernel.gemms[sibling - 1].n for sibling in gemm.siblings)
    return f"together {gemm.m}x{n}x{gemm.k}" if n else ""


def types(gemm: Gemm) -> str:
    tile = gemm.instruction
    return f"{tile.a.type} x {tile.b.type} -> {tile.d.type}"


def gemm_section(kernel: Kernel, fold: Folder) -> Section:
    rows: list[list[Text]] = []
    for group in gemm_groups(kernel, fold):
        gemm, tile = group[0], group[0].instruction
        family = tile.mnemonic.partition(".")[0] + ".sp" * (".sp" in tile.mnemonic)
        remarks = words.clauses(
            structure(gemm),
            gemm.loop and f"one iteration of the loop at line {gemm.loop}",
            gemm.carried and "summed over its iterations",
            gemm.continues and f"continues G{gemm.continues}",
            len(group) > 1 and f"{len(group)} alike",
            together(kernel, gemm),
            separator=", ",
        )
        rows.append(
            [
                Link(series((other.index for other in group), "G"), gemm.lines, cut_of(group)),
                shape(gemm),
                gemm.scope,
                series(phase for other in group for phase in other.phases),
                f"{gemm.mma} {family} m{tile.m}n{tile.n}k{tile.k}",
                types(gemm),
                remarks,
            ]
        )
    columns = ("GEMM", "M x N x K", "per", "phases", "multiplies", "types", "structure")
    return Section("GEMMs", [Table(columns, rows)])


def operand_section(kernel: Kernel, fold: Folder) -> Section:
    """Of repeated GEMMs, the first stands for all."""
    groups = gemm_groups(kernel, fold)
    family = {gemm.index: group[0].index for group in groups for gemm in group}

    def likeness(pair: tuple[str, Source]) -> Hashable:
        role, source = pair
        alike = source.kind == "gemm" and source.gemm
        return (role, family[alike], source.direct, source.through) if alike else pair

    rows: list[list[Text]] = []
    said: dict[tuple[str, Source], int] = {}
    for gemm, *_ in groups:
        name: Text = Link(f"G{gemm.index}", gemm.lines)
        for (role, source), *others in fold.all(sources_of(gemm.operands), likeness):
            text = source.description
            if others:
                text += f"; likewise from {series((s.gemm or 0 for _, s in others), 'G')}"
            elif fold.enabled and source.placement:
                first = said.setdefault((role, source), gemm.index)
                text = text if first == gemm.index else f"as for G{first}"
            lines = source.placement and source.placement.lines
            rows.append([name, Link(role, span([lines])) if lines else role, text])
            name = ""
    return Section("Operands", [Table(("GEMM", "", "source"), rows)])


class Load(NamedTuple):
    """Bytes of global memory that one phase multiplies or adds."""

    phase: Phase
    role: str
    place: Placement


def loads(kernel: Kernel) -> list[Load]:
    return [
        Load(phase, role, place)
        for phase in kernel.phases
        for role, source in sources_of(phase.operands)
        if (place := source.placement) and place.ranges and place.space != "shared"
    ]


def load_section(kernel: Kernel, fold: Folder) -> Section:
    family = {g.index: group[0].index for group in gemm_groups(kernel, fold) for g in group}

    def start(load: Load) -> int:
        return load.place.ranges[0][0]

    def likeness(load: Load) -> Hashable:
        pattern = tuple((a - start(load), b - start(load)) for a, b in load.place.ranges)
        gemms = frozenset(family[gemm] for gemm in load.phase.gemms)
        return gemms, load.role, load.place.buffer, load.place.strides, load.place.start, pattern

    runs = [run for group in fold.all(loads(kernel), likeness) for run in evenly(group, start)]
    table = Table(("phase", "", "buffer", "bytes", "lane 0's words", "strides in bytes"), [])
    for run in sorted(runs, key=lambda run: (run[0].phase.index, run[0].role)):
        _, role, place = run[0]
        step = common_step([start(load) for load in run])
        table.rows.append(
            [
                series(load.phase.index for load in run),
                Link(role, span([place.lines])),
                place.buffer,
                spell_bytes(place.ranges),
                words.inclusive(place.words) if place.words else "",
                words.clauses(
                    step and f"{step} per phase",
                    words.strides(place.strides),
                    place.start and f"plus {place.start}",
                    place.only_in and f"only in {' and '.join(place.only_in)}",
                    separator=", ",
                ),
            ]
        )
    return Section("Operand bytes", [table])
