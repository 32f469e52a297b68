"""Runs exported functions with LLVM's own tools."""

import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from xdsl.dialects.builtin import TensorType
from xdsl.dialects.func import FuncOp

DTYPES = {
    **{f"f{bits}": np.dtype(f"f{bits // 8}") for bits in (16, 32, 64)},
    **{f"i{bits}": np.dtype(f"i{bits // 8}") for bits in (8, 16, 32, 64)},
    "i1": np.dtype(np.bool_),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "f8E4M3FN": np.dtype(ml_dtypes.float8_e4m3fn),
    "f8E5M2": np.dtype(ml_dtypes.float8_e5m2),
}
TO_LOOPS = [
    "--convert-elementwise-to-linalg",
    "--one-shot-bufferize=bufferize-function-boundaries allow-return-allocs-from-loops",
    "--convert-linalg-to-loops",
    "--expand-strided-metadata",
    "--lower-affine",
    "--convert-scf-to-cf",
    "--arith-expand=include-bf16",
]
TO_LLVM = ["--convert-to-llvm", "--reconcile-unrealized-casts"]
FIRST_VERSION = 22
"""The first that can execute 8-bit floats."""


def element_of(kind) -> str:
    return str(kind.element_type if isinstance(kind, TensorType) else kind)


def dense(array: np.ndarray) -> str:
    if array.dtype == np.bool_:
        return f"dense<{str(array.tolist()).lower()}>"
    return f'dense<"0x{array.tobytes().hex()}">'


@dataclass
class Mlir:
    root: Path

    def tool(self, name: str, text: str, *args: str) -> str:
        command = [self.root / "bin" / name, *args]
        done = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr[:2000]
        return done.stdout

    @staticmethod
    def dtype(kind) -> np.dtype:
        return DTYPES[element_of(kind)]

    def run(self, calls: list[tuple[FuncOp, list[np.ndarray]]]) -> list[list[np.ndarray]]:
        """The results of each call. Arguments go in as constants, and results come out as bits."""
        text = "".join(f"{function!s}\n" for function in dict.fromkeys(f for f, _ in calls))
        text += "func.func private @printMemrefI64(tensor<*xi64>)\nfunc.func @main() {\n"
        text += "".join(self._call(f"%c{n}", *call) for n, call in enumerate(calls)) + "return }"
        libraries = [
            next((self.root / "lib").glob(f"libmlir_{name}.so*"))
            for name in ("runner_utils", "c_runner_utils", "apfloat_wrappers")
        ]
        # LLVM has no 8-bit floats. This pass calls a library for all floats, and fails on f64.
        emulated = ["--convert-arith-to-apfloat"] * ("f8E" in text)
        printed = self.tool(
            "mlir-runner",
            self.tool("mlir-opt", text, *TO_LOOPS, *emulated, *TO_LLVM),
            "--entry-point-result=void",
            f"--shared-libs={','.join(map(str, libraries))}",
        )
        tensors = iter(re.findall(r"data = \s*(\[[-\d\s,\[\]]*\])", printed))

        def read(kind) -> np.ndarray:
            bits, dtype = np.array(re.findall(r"-?\d+", next(tensors)), np.int64), self.dtype(kind)
            return bits.astype(f"u{dtype.itemsize}").view(dtype).reshape(kind.get_shape())

        return [[read(kind) for kind in function.function_type.outputs] for function, _ in calls]

    def _call(self, name: str, function: FuncOp, arrays: list[np.ndarray]) -> str:
        signature, lines = function.function_type, []
        for n, (kind, array) in enumerate(zip(signature.inputs, arrays, strict=True)):
            array = np.asarray(array).astype(self.dtype(kind))
            if isinstance(kind, TensorType):
                value = f"{dense(array.reshape(kind.get_shape()))} : {kind}"
            elif array.dtype == np.bool_:
                value = str(array.item()).lower()
            else:
                value = f"{array.view(f'u{array.itemsize}').item():#x} : {kind}"
            lines.append(f"{name}_in{n} = arith.constant {value}")
        results = [f"{name}_out{n}" for n in range(len(signature.outputs))]
        operands = ", ".join(f"{name}_in{n}" for n in range(len(arrays)))
        call = f"func.call @{function.sym_name.data}({operands}) : {signature}"
        lines.append(f"{', '.join(results)} = {call}" if results else call)
        for result, kind in zip(results, signature.outputs, strict=True):
            shape = "".join(f"{size}x" for size in kind.get_shape())
            bits, wide = f"tensor<{shape}i{kind.element_type.bitwidth}>", f"tensor<{shape}i64>"
            widen = "bitcast" if bits == wide else "extui"
            lines += [
                f"{result}_bits = arith.bitcast {result} : {kind} to {bits}",
                f"{result}_wide = arith.{widen} {result}_bits : {bits} to {wide}",
                f"{result}_any = tensor.cast {result}_wide : {wide} to tensor<*xi64>",
                f"func.call @printMemrefI64({result}_any) : (tensor<*xi64>) -> ()",
            ]
        return "\n".join([*lines, ""])


@pytest.fixture(scope="session")
def mlir() -> Mlir:
    for suffix in ("", *(f"-{version}" for version in range(FIRST_VERSION, FIRST_VERSION + 10))):
        if found := shutil.which(f"mlir-opt{suffix}"):
            root = Path(found).resolve().parents[1]
            if any((root / "lib").glob("libmlir_apfloat_wrappers.so*")):
                return Mlir(root)
    pytest.skip(f"needs mlir-opt {FIRST_VERSION} or later on PATH")
