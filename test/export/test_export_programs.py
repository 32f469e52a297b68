"""Block programs, exported and run by LLVM, write what their NumPy writes."""

from pathlib import Path

import numpy as np
import pytest
import xdsl_ptx
from xdsl.dialects.builtin import FunctionType, StringAttr, TensorType
from xdsl.parser import Parser
from xdsl_ptx.backends.numpy import print_numpy
from xdsl_ptx.dialects import tile
from xdsl_ptx.passes.idioms import name_idioms
from xdsl_ptx.tools.common import context

INPUTS = sorted((Path(__file__).parents[1] / "filecheck" / "program" / "Inputs").glob("*.mlir"))
DTYPES = {"f16": np.float16, "f32": np.float32, "s32": np.int32, "u8": np.uint8}


class OnTensors:
    """Calls an exported program on copies of tensors, and returns them all."""

    sym_name = StringAttr("on_tensors")

    def __init__(self, module, signature, args):
        *_, entry = module.ops
        kinds, operands, before, after = entry.function_type.inputs.data, [], [], []
        tensors = {}
        for n, (kind, value) in enumerate(zip(kinds, [*args, *signature.grid], strict=True)):
            operands.append(f"%a{n}")
            if not isinstance(value, np.ndarray):
                before.append(f"%a{n} = arith.constant {value} : {kind}")
                continue
            tensors[f"%t{n}"] = tensor = TensorType(kind.element_type, [value.size])
            fixed = str(tensor).replace("tensor", "memref")
            before += [
                f"%m{n} = memref.alloc() : {fixed}",
                f"bufferization.materialize_in_destination %t{n} in writable %m{n}",
                f"  : ({tensor}, {fixed}) -> ()",
                f"%a{n} = memref.cast %m{n} : {fixed} to {kind}",
            ]
            after.append(f"%t{n}r = bufferization.to_tensor %m{n} restrict : {fixed} to {tensor}")
        types = ", ".join(map(str, tensors.values()))
        self.function_type = FunctionType.from_lists([*tensors.values()], [*tensors.values()])
        self.lines = [
            *map(str, module.ops),
            f"func.func @on_tensors({', '.join(f'{n}: {t}' for n, t in tensors.items())})",
            f"  -> ({types}) {{",
            *before,
            f"func.call @{entry.sym_name.data}({', '.join(operands)}) : {entry.function_type}",
            *after,
            f"return {', '.join(f'{name}r' for name in tensors)} : {types} }}",
        ]

    def __str__(self):
        return "\n".join(self.lines)


def example(arg, shape, rng):
    if not isinstance(arg.type, tile.BufferType):
        return 0.25 if tile.is_block_tile(arg) else shape[0]
    dtype = np.dtype(DTYPES[arg.type.data])
    return (rng.normal(size=shape) if dtype.kind == "f" else rng.integers(0, 9, shape)).astype(
        dtype
    )


@pytest.mark.parametrize("path", INPUTS, ids=lambda path: path.stem)
def test_linalg_agrees_with_numpy(mlir, path):
    module = Parser(context(), path.read_text()).parse_module()
    (program,) = module.ops
    signature, rng = program.signature.data, np.random.default_rng(0)
    args = [
        example(*pair, rng)
        for pair in zip(program.body.block.args, signature.examples, strict=True)
    ]
    buffers = [value for value in args if isinstance(value, np.ndarray)]
    exec(print_numpy(program), names := {})

    name_idioms(program)
    xdsl_ptx.ConvertTileToLinalgPass().apply(context(), module)
    module.verify()
    (actual,) = mlir.run([(OnTensors(module, signature, args), buffers)])
    names["run"](dict(zip(signature.names, args, strict=True)), signature.grid)
    for got, wanted in zip(actual, buffers, strict=True):
        tolerance = 2e-3 if wanted.dtype == np.float16 else 1e-4
        np.testing.assert_allclose(got, wanted.ravel(), rtol=tolerance, atol=tolerance)
