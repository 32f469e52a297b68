"""
What each opcode reads, writes and affects. Parser, verifier, emitter and emulator share this table.

Only the first operand is a destination, and every other register is read. The one exception,
`tcgen05.ld.red`, is taken to read and write all its registers.
"""

import re
from dataclasses import dataclass, replace
from enum import Enum, Flag, auto
from functools import cache

from ..mnemonics import parse_mnemonic


class Effect(Flag):
    NONE = 0
    READ = auto()
    """Reads memory."""
    WRITE = auto()
    """Writes memory."""
    LANES = auto()
    """Involves other lanes, so that it depends on which threads run it together."""
    ORDER = auto()
    """Synchronises, waits or observes time: neither it nor memory accesses around it may move."""
    EXIT = auto()
    """May leave the function."""
    ANY = READ | WRITE | LANES | ORDER | EXIT


class Destination(Enum):
    NONE = auto()
    FIRST = auto()
    """The first operand is written, unless it is an address."""
    TIED = auto()
    """The first operand is read and written."""
    RETURNED = auto()
    """The first operand is written if it is in parentheses."""
    UNKNOWN = auto()
    """Every register may be read and written."""


@dataclass(frozen=True)
class Rule:
    destination: Destination
    effects: Effect
    least_operands: int = 0
    reads_carry: bool = False
    writes_carry: bool = False


UNKNOWN = Rule(Destination.UNKNOWN, Effect.ANY)

_FIRST, _NONE = Destination.FIRST, Destination.NONE
_PURE, _READ, _WRITE, _LANES = Effect.NONE, Effect.READ, Effect.WRITE, Effect.LANES
_ORDER, _ORDERED = Effect.ORDER, Effect.READ | Effect.WRITE | Effect.ORDER

# `opcode.word` is the opcode with that word among its modifiers; the first row that fits applies.
_ROWS: tuple[tuple[str, Destination, Effect, int], ...] = (
    # Arithmetic, logic and conversion
    ("abs neg not cnot popc clz brev bfind rcp sqrt rsqrt sin cos lg2 ex2 tanh", _FIRST, _PURE, 2),
    ("mov cvt cvta testp isspacep istypep getctarank", _FIRST, _PURE, 2),
    ("add sub mul mul24 div rem min max and or xor shl shr copysign", _FIRST, _PURE, 3),
    ("addc subc set setp szext bmsk mapa clmad", _FIRST, _PURE, 3),
    ("mad madc mad24 fma sad selp slct prmt shf bfe fns dp2a dp4a", _FIRST, _PURE, 4),
    ("bfi lop3", _FIRST, _PURE, 5),
    ("createpolicy", _FIRST, _PURE, 1),
    ("vadd vsub vabsdiff vmin vmax vshl vshr vmad vset", _FIRST, _PURE, 3),
    ("vadd2 vsub2 vavrg2 vabsdiff2 vmin2 vmax2 vset2", _FIRST, _PURE, 4),
    ("vadd4 vsub4 vavrg4 vabsdiff4 vmin4 vmax4 vset4", _FIRST, _PURE, 4),
    # Lanes
    ("shfl", _FIRST, _LANES, 4),
    ("vote match redux elect movmatrix", _FIRST, _LANES, 2),
    ("activemask", _FIRST, _LANES | _ORDER, 1),
    # Memory
    ("ld ldu tex tld4 suld txq suq", _FIRST, _READ, 2),
    ("st.async st.bulk red.async", _NONE, _ORDERED, 2),
    ("st sust", _NONE, _WRITE, 2),
    ("atom multimem", _FIRST, _ORDERED, 2),
    ("red sured tensormap", _NONE, _ORDERED, 2),
    ("prefetch prefetchu applypriority discard", _NONE, _READ | _WRITE, 1),
    ("cp", _NONE, _ORDERED, 0),
    ("alloca stacksave", _FIRST, _ORDERED, 1),
    ("stackrestore", _NONE, _ORDERED, 1),
    # Matrices
    ("mma wmma.mma", _FIRST, _LANES, 4),
    ("ldmatrix wmma.load", _FIRST, _READ | _LANES, 2),
    ("stmatrix wmma.store", _NONE, _WRITE | _LANES, 2),
    ("wgmma.mma_async", Destination.TIED, _READ | _LANES | _ORDER, 4),
    ("wgmma.fence wgmma.commit_group wgmma.wait_group", _NONE, _LANES | _ORDER, 0),
    ("tcgen05.red", Destination.UNKNOWN, _ORDERED | _LANES, 3),
    ("tcgen05.ld", _FIRST, _ORDERED | _LANES, 2),
    ("tcgen05.mma tcgen05.st tcgen05.cp tcgen05.shift tcgen05.commit", _NONE, _ORDERED, 1),
    ("tcgen05.alloc tcgen05.dealloc tcgen05.relinquish_alloc_permit", _NONE, _ORDERED | _LANES, 0),
    ("tcgen05.wait tcgen05.fence", _NONE, _ORDERED, 0),
    # Synchronisation
    ("bar.red barrier.red", _FIRST, _ORDERED | _LANES, 3),
    ("barrier.cluster", _NONE, _ORDERED | _LANES, 0),
    ("bar barrier", _NONE, _ORDERED | _LANES, 1),
    ("mbarrier clusterlaunchcontrol", _FIRST, _ORDERED, 1),
    ("membar fence griddepcontrol", _NONE, _ORDERED, 0),
    ("nanosleep setmaxnreg pmevent brkpt", _NONE, _ORDER, 0),
    # Control; branches are terminators, not instructions of this table
    ("call", Destination.RETURNED, Effect.ANY, 1),
    ("ret exit trap", _NONE, Effect.EXIT, 0),
)

_RULES: dict[str, list[tuple[str, Rule]]] = {}
for _names, _destination, _effects, _least in _ROWS:
    for _name in _names.split():
        _opcode, _, _word = _name.partition(".")
        _RULES.setdefault(_opcode, []).append((_word, Rule(_destination, _effects, _least)))

OPCODES = tuple(_RULES)


def op_name(opcode: str) -> str:
    return f"ptx.{opcode}" if opcode in _RULES else "ptx.unknown"


_STRONG = frozenset(("volatile", "relaxed", "acquire", "release", "mmio"))


@cache
def rule_for(mnemonic: str) -> Rule:
    parsed = parse_mnemonic(mnemonic)
    opcode, words = parsed.opcode, parsed.words | {""}
    rule = next((rule for word, rule in _RULES.get(opcode, ()) if word in words), UNKNOWN)
    if words & _STRONG:
        rule = replace(rule, effects=rule.effects | Effect.ORDER)
    if rule is UNKNOWN:
        return rule
    return replace(rule, reads_carry=opcode in ("addc", "subc", "madc"), writes_carry="cc" in words)


SPECIAL_REGISTER = re.compile(
    r"(n?tid|n?ctaid|n?clusterid|cluster_n?ctaid)(\.[xyzwrgba])?|laneid|n?warpid|n?smid|gridid"
    r"|cluster_n?ctarank|is_explicit_cluster|lanemask_(eq|le|lt|ge|gt)|clock(_hi|64)?|pm[0-7](_64)?"
    r"|envreg\d\d?|globaltimer(_lo|_hi)?|reserved_smem_offset_\w+|(total|aggr|dynamic)_smem_size"
    r"|current_graph_exec"
)
_VOLATILE = ("clock", "pm", "globaltimer", "warpid", "smid")


def is_volatile_register(name: str) -> bool:
    """Whether two reads of this special register may differ."""
    return name.startswith(_VOLATILE) or not SPECIAL_REGISTER.fullmatch(name)
