"""Single steps and rearrangements, exported, give the bits that their instructions give."""

import ml_dtypes
import numpy as np
import pytest
import xdsl_ptx
from xdsl.context import Context
from xdsl.dialects.builtin import Builtin, StringAttr
from xdsl.parser import Parser
from xdsl_ptx.dialects import ptx, tile
from xdsl_ptx.dialects.layout import Layout
from xdsl_ptx.dialects.tile.formula import Formula

SKELETON = """
.version 8.1
.target sm_90
.address_size 64
.visible .entry k(.param .u64 data) {
  .reg .b32 %tid_x;
  .reg .b64 %data, %mine;
  ld.param.u64 %data, [data];
  mov.u32 %tid_x, %tid.x;
  mad.wide.u32 %mine, %tid_x, 256, %data;
  ret;
}
"""
COUNT, SLOT = 8, 64
"""Each thread has this many elements of each operand, and bytes for them; the result is last."""
PLAIN = f"32r1 | {COUNT}c1"
DTYPES = {
    **{"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64},
    **{"s32": np.int32, "u32": np.uint32, "tf32": np.float32, "b32": np.uint32},
    **{"e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2},
}
SPECIAL = [0.0, np.inf, -np.inf, np.nan, 0.5, 1.5, -2.5, 460.0, -7e4, 3e9, 1 + 2**-11]

FORMULAS = {
    "f32": [
        *(f"{name}.{mode}.f32(x0, x1)" for name in ("add", "div") for mode in ("rz", "rm", "rp")),
        *("fma.rm.f32(x0, x1, x2)", "sub.sat.f32(x0, x1)", "rcp.rn.f32(x0)", "sqrt.rn.f32(x0)"),
        *("min.f32(x0, x1)", "max.NaN.f32(x0, x1)", "min.xorsign.abs.f32(x0, 2.0)"),
        "copysign.f32(x0, 3.0)",
        *(f"cvt.{mode}.s32.f32(x0)" for mode in ("rni", "rzi", "rmi", "rpi")),
        *("cvt.rzi.u32.f32(x0)", "cvt.rni.sat.s8.f32:32(x0)", "cvt.rmi.f32.f32(x0)"),
        *("cvt.rna.tf32.f32(x0)", "cvt.rn.tf32.f32(x0)", "cvt.rz.f16.f32(x0)"),
        *("cvt.rn.relu.f16x2.f32(x0)", "cvt.rn.bf16.f32(x0)", "cvt.f64.f32(x0)"),
        *(f"cvt.rn.satfinite.{name}x2.f32(x0)" for name in ("e4m3", "e5m2")),
        *(f"selp.f32(x2, 1.0, setp.{test}.f32(x0, x1))" for test in ("ltu", "ge", "nan", "ne")),
        "selp.f32(x0, x1, setp.gt.or.f32(x0, 0.0, setp.lt.f32(x2, x1)))",
    ],
    "f64": ["cvt.rzi.s32.f64(x0)", "cvt.rni.u32.f64(x0)"],
    "f16": ["set.gt.f16.f16(x0, x1)", "fma.rn.relu.f16x2(x0, x1, x2)", "bits.b16(x0, -3, 0x1FF0)"],
    "bf16": ["widen.bf16(x0)", "mul.fma.bf16(x0, x1)"],
    "s32": [
        *("shr.s32(x0, x1)", "shr.u32(x0, x1)", "shl.b32(x0, x1)", "not.b32(x0)", "neg.s32(x0)"),
        *("mad.lo.s32(x0, x1, x2)", "max.u32(x0, x1)", "abs.s32(x0)", "cvt.rz.f32.s32(x0)"),
        *("cvt.rn.f32.u32(x0)", "selp.b32(x0, x1, setp.lo.u32(x0, x1))"),
    ],
}


def tile_type(element: str, layout: str = PLAIN) -> str:
    rows, columns = Layout.parse(layout).shape
    return f'!tile.tile<{rows}x{columns}x{element}, "{layout}">'


def access(verb: str, slot: int, element: str) -> str:
    offsets = list(range(SLOT * slot, SLOT * slot + COUNT * ptx.TYPE_BITS[element] // 8, 8))
    return f'<instruction = "{verb}.global.b64", offsets = {offsets}>'


def case(source: str, result: str, body: str, inputs: int):
    """The export of a body that makes `%y` of `%x0, …`, its arguments, and what the PTX stores."""
    rng = np.random.default_rng(1)
    if source == "s32":
        values = rng.integers(-(2**31), 2**31, (3, 32, COUNT)) >> rng.choice(
            [0, 26], (3, 32, COUNT)
        )
    else:
        values = rng.normal(0, 4, (3, 32, COUNT))
        values[:, :12] = rng.choice(SPECIAL, (3, 12, COUNT))
    with np.errstate(over="ignore"):
        values = values.astype(DTYPES[source])
    memory = np.zeros((32, 4, SLOT), np.uint8)
    memory[:, :3, : values[0, 0].nbytes] = values.view(np.uint8).swapaxes(0, 1)

    lines = [
        *(
            f"%x{n} = tile.load(%mine) {access('ld', n, source)} : {tile_type(source)}"
            for n in range(3)
        ),
        body,
        f"tile.store(%y, %mine) {access('st', 3, result)}",
        "ptx.ret",
    ]
    context = Context()
    for dialect in (Builtin, ptx.PTX, tile.TILE):
        context.load_dialect(dialect)
    text = str(xdsl_ptx.lift(SKELETON)).replace("ptx.ret", "\n".join(lines))
    module = Parser(context, text).parse_module()
    module.verify()
    lowered = module.clone()
    xdsl_ptx.LowerTilesPass().apply(context, lowered)
    xdsl_ptx.launch(lowered, "k", (1, 1, 1), (32, 1, 1), [memory])
    xdsl_ptx.ConvertTileToLinalgPass().apply(context, module)
    module.verify()
    (function,) = module.ops
    return function, list(values[:inputs]), memory[:, 3].view(DTYPES[result])[:, :COUNT]


def assert_stored(function, actual: np.ndarray, expected: np.ndarray, message: str = "") -> None:
    layout = Layout.parse(function.res_attrs.data[0].data["ptx.layout"].data)
    rows, columns = np.moveaxis(layout.coordinates(), 2, 0)
    actual = actual.reshape(layout.shape)[rows, columns].view(expected.dtype)
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(actual.astype(float), expected.astype(float), message)


@pytest.mark.parametrize("source", [*FORMULAS, "fp8"])
def test_steps(source, mlir):
    # 8-bit floats need a module of their own.
    texts = [t for t in FORMULAS.get(source, FORMULAS["f32"]) if ("satf" in t) == (source == "fp8")]
    source, cases = source.replace("fp8", "f32"), []
    for number, text in enumerate(texts):
        formula = Formula.parse(text)
        count = max(formula.input_widths) + 1
        operands = ", ".join(f"%x{n}" for n in range(count))
        result = {"b16": "f16"}.get(formula.element, formula.element)
        body = f'%y = tile.map({operands}) <"{text}"> : {tile_type(result)}'
        cases.append(case(source, result, body, count))
        cases[-1][0].sym_name = StringAttr(f"case{number}")
    results = mlir.run([(function, arguments) for function, arguments, _ in cases])
    for text, (function, _, expected), (actual,) in zip(texts, cases, results, strict=True):
        assert_stored(function, actual, expected, text)


@pytest.mark.parametrize("mnemonic", ["max.f32", "min.f32", "max.NaN.f32"])
def test_extremes_of_rows_with_nans(mnemonic, mlir):
    reduction = f'<combiner = "{mnemonic[:3]}", axis = 1> <"{mnemonic}(x0, x1)">'
    body = f"""
    {", ".join(f"%a{n}" for n in range(COUNT))} = tile.to_registers(%x0) : {COUNT} x i32
    %z = tile.from_registers(%a0, %a1) : {tile_type("f32", "32r1 | 2c1")}
    %m = tile.reduce(%z) {reduction} : {tile_type("f32", "32r1 |")}
    %r = tile.to_registers(%m) : i32
    %y = tile.from_registers({", ".join(["%r"] * COUNT)}) : {tile_type("f32")}
    """
    function, _, _ = case("f32", "f32", body, 1)
    rows = np.ones((32, COUNT), np.float32)
    rows[0, :2] = rows[1, 0] = np.nan
    found = mlir.run([(function, [rows])])[0][0].reshape(32, -1)[:3, 0]
    np.testing.assert_array_equal(found, [np.nan, np.nan if "NaN" in mnemonic else 1, 1])


def cast(*order: str) -> str:
    return f"""
    {", ".join(f"%a{n}" for n in range(COUNT))} = tile.to_registers(%x0) : {COUNT} x i32
    {", ".join(f"%b{n}" for n in range(COUNT))} = tile.to_registers(%x1) : {COUNT} x i32
    %z = tile.from_registers({", ".join(f"%{name}" for name in order)}) : {tile_type("f32")}
    """


@pytest.mark.parametrize(
    ("order", "ops"),
    [
        ("a0 a1 a2 a3 a4 a5 a6 a7", []),
        ("a0 a4 a1 a5 a2 a6 a3 a7", ["linalg.transpose"]),
        ("a1 a1 a3 a3 a5 a5 a7 a7", ["tensor.extract_slice", "linalg.broadcast"]),
        ("a2 a3 a2 a3 a6 a7 a6 a7", ["tensor.extract_slice", "linalg.broadcast"]),
        ("a3 a1 a4 a1 a5 a2 a6 a0", ["tensor.extract"]),
        ("a0 a1 a2 a3 b0 b1 b2 b3", ["tensor.concat", "tensor.extract_slice", "linalg.transpose"]),
    ],
)
def test_rearrangements(order, ops, mlir):
    body = f'%y = tile.map(%x0, %z) <"sub.f32(x0, x1)"> : {tile_type("f32")}'
    function, arguments, expected = case(
        "f32", "f32", cast(*order.split()) + body, 1 + ("b" in order)
    )
    assert_stored(function, mlir.run([(function, arguments)])[0][0], expected)
    moves = {
        "linalg.transpose",
        "linalg.broadcast",
        "tensor.extract_slice",
        "tensor.extract",
        "tensor.concat",
    }
    assert [op.name for op in function.walk() if op.name in moves] == ops
