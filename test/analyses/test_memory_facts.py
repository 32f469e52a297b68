"""What the maps say of the examples, against the layouts in their sources."""

from functools import cache
from pathlib import Path

import pytest
from xdsl_ptx.analyses.checks.run import find_faults
from xdsl_ptx.analyses.memory.describe import describe_memory
from xdsl_ptx.analyses.memory.facts import Stride
from xdsl_ptx.analyses.memory.kernel import KernelMemory
from xdsl_ptx.dialects import ptx
from xdsl_ptx.tools.common import load

ROOT = Path(__file__).parents[2]
WEIGHTS = "param_0[40]"
PACKED_K = "(k%2) + 8*(k/2%2) + 2*(k/4%4) + 16*(k/16)"


@cache
def kernel_of(name, block):
    return KernelMemory(ptx.find_entry(load(ROOT / name)), block)


@pytest.fixture(scope="module")
def enc4():
    return describe_memory(kernel_of("examples/enc4.ptx", (32, 1, 8)))


def words(sources):
    """Lane 0's first and last word, of what is taken from the weights as it is."""
    placed = [s.placement for s in sources if s.direct and s.placement]
    return next((place.words for place in placed if place.buffer == WEIGHTS), None)


def enc4_table():
    def blocks(start, count):
        return start, start + 512 * (count - 1) + 12

    rows = [(blocks(start + 1024 * k, 2), None) for k in range(5) for start in (320, 5440)]
    rows += [(None, blocks(10560, 24)), (None, None)]
    rows += [(blocks(22848 + 27648 * head, 10), None) for head in range(8)]
    for chunk in (222144, *(232768 + 10304 * n for n in range(19))):
        rows += [
            (blocks(chunk, 10), (chunk + 5120, chunk + 5168)),
            (blocks(chunk + 5184, 10), None),
        ]
    return [*rows, (blocks(428544, 40), (530944, 530992)), (blocks(531264, 5), (533824, 533840))]


def test_enc4_weights_and_biases(enc4):
    assert [(words(phase.b), words(phase.c)) for phase in enc4.phases] == enc4_table()


def test_enc4_strides_and_loop(enc4):
    (loop,) = enc4.loops
    assert loop.trips == "2 in warp 0; 1 in warps 1-3"
    assert enc4.phases[0].b[0].placement.strides == (Stride("tid.z", 27648),)
    per_trip = Stride(f"trip@{loop.line}", 128 * 640)
    assert enc4.phases[60].b[0].placement.strides == (Stride("tid.z", 32 * 640), per_trip)


def test_enc4_weight_image_has_no_hole(enc4):
    image = next(buffer for buffer in enc4.buffers if buffer.name == WEIGHTS)
    assert (image.complete, image.extent, image.gaps) == (True, 533856, ())


def test_enc4_parameters(enc4):
    assert [(f.offset, f.use) for f in enc4.parameters if f.use != "value"] == [
        *((8, "pointer"), (16, "unused"), (40, "pointer"), (48, "pointer"), (56, "pointer")),
        *((64, "unused"), (84, "unused"), (88, "texture"), (96, "unused")),
        *((112, "surface"), (120, "surface"), (128, "surface")),
    ]
    assert not enc4.unresolved


def test_enc4_operands_from_other_gemms(enc4):
    scores, mixed = enc4.gemms[2:4]
    assert (scores.a[0].gemm, scores.a[0].permutation) == (1, f"row = m, column = {PACKED_K}")
    assert (mixed.a[0].direct, mixed.a[0].permutation) == (False, f"row = m, column = {PACKED_K}")
    assert (mixed.b[0].gemm, mixed.b[0].permutation) == (2, f"row = {PACKED_K}, column = n")
    assert "transpose" in mixed.b[0].through
    assert [source.kind for source in enc4.gemms[5].c] == ["column_table"]


def test_enc4_hand_overs(enc4):
    tokens, heads, patches, logits = enc4.shared_regions
    assert [region.bytes_written for region in enc4.shared_regions] == [15360, 16384, 10240, 1536]
    assert tokens.permutation == "warp = (load/5), lane = lane, store = (load%5), word = word"
    assert heads.permutation == "warp = load, lane = lane, store = warp, word = word"
    assert (heads.from_gemms, heads.to_gemms, logits.bytes_read) == ((4,), (5,), 1280)
    assert heads.live[1] < patches.live[0]
    # Row m is the 2x2 patch at (m / 4, m % 4); k / 160 is the corner.
    assert (
        enc4.gemms[26]
        .a[0]
        .permutation.startswith("warp = (m/4), row = 2*(m%4) + (k/160%2) + 8*(k/320), column = ")
    )


def test_enc4_has_no_findings():
    assert find_faults(kernel_of("examples/enc4.ptx", (32, 1, 8))) == []


def test_opgrad_staging():
    facts = describe_memory(kernel_of("examples/opgrad.ptx", None))
    first, second = facts.barriers
    assert [copy.barrier for copy in facts.copies] == [first.name] + 9 * [second.name]
    assert all(c.bytes == 4096 and c.line < c.wait_line < c.consumer_line for c in facts.copies)
    assert [(b.expected_bytes, b.copied_bytes) for b in facts.barriers] == [
        (4096, 4096),
        (36864, 36864),
    ]
    traffic = 14 * 4096 + 3 * 512
    assert first.share + second.share == pytest.approx(10 * 4096 / traffic)
    assert sum(b.share for b in facts.buffers if b.written) == pytest.approx(3 * 4096 / traffic)
    assert facts.shared_variables[0].extent == 54800
    assert [gemm.b[0].placement.element for gemm in facts.gemms] == [
        "64*n + 8*k",
        "8*(n%8) + 512*(n/8) + 64*k",
        "8*n + 512*k",
    ]


def test_a_real_gap():
    facts = describe_memory(kernel_of("test/analyses/gap.ptx", (32, 1, 1)))
    (buffer,) = facts.buffers
    assert (buffer.ranges, buffer.gaps) == (
        ((0, 128), (256, 384), (512, 640)),
        ((128, 256), (384, 512)),
    )
    assert (buffer.strides, facts.loops[0].trips) == ((Stride("ctaid.x", 1024),), "3")
