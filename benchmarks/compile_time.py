"""
The time of whole `xdsl-opt` processes as multiples of ptxas's, and how it grows with the input.

    python benchmarks/compile_time.py [--repeat N] [--only enc4|scaling]

Times are CPU seconds, the least of the repeats. The exit status is 1 if a limit is exceeded.
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from importlib.metadata import distribution
from pathlib import Path

ENC4 = Path(__file__).parents[1] / "examples" / "enc4.ptx"
XDSL_OPT = Path(sys.executable).with_name("xdsl-opt")
PTXAS = distribution("nvidia-cuda-nvcc").locate_file("nvidia/cu13/bin/ptxas")
RECOGNISE = ("-p", "recognise-phases")
STATEMENTS = 20_000
"""Of the smaller scaling inputs: as many as enc4 has."""
MAX_GROWTH, MAX_GIGABYTES = 12, 1.5


def measure(commands: Sequence[Sequence[object]], repeat: int) -> list[tuple[float, float]]:
    """Seconds and peak gigabytes of each command. They take turns, so all meet the same load."""
    runs: list[list[tuple[float, float]]] = [[] for _ in commands]
    for _ in range(repeat):
        for command, results in zip(commands, runs, strict=True):
            process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
            _, status, usage = os.wait4(process.pid, 0)
            if status:
                sys.exit(f"failed: {' '.join(map(str, command))}")
            peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
            results.append((usage.ru_utime + usage.ru_stime, peak / 1e9))
    return [min(results) for results in runs]


def verdict(within: bool) -> str:
    return "" if within else "  OVER"


def enc4(folder: Path, repeat: int) -> bool:
    lifted = folder / "enc4.mlir"
    subprocess.run([XDSL_OPT, ENC4, "-o", lifted], check=True)
    cases = {
        "enc4.ptx -t ptx": (1.4, [ENC4, "-t", "ptx"]),
        "-p recognise-phases enc4.ptx": (1.7, [*RECOGNISE, ENC4]),
        "-p recognise-phases enc4.mlir": (3.5, [*RECOGNISE, lifted]),
    }
    commands: list[Sequence[object]] = [[PTXAS, "-arch=sm_89", ENC4, "-o", folder / "enc4.cubin"]]
    commands += [[XDSL_OPT, *arguments] for _, arguments in cases.values()]
    (unit, _), *results = measure(commands, repeat)
    print(f"T, ptxas -arch=sm_89 enc4.ptx: {unit:.2f} s")
    passed = True
    for (name, (limit, _)), (seconds, _) in zip(cases.items(), results, strict=True):
        passed &= (within := seconds <= limit * unit)
        figures = f"{seconds:6.2f} s {seconds / unit:5.2f} T (limit {limit})"
        print(f"xdsl-opt {name:30}{figures}{verdict(within)}")
    return passed


def kernel(statements: int, branches: bool) -> str:
    """
    Steps of 100 statements: a GEMM of twelve k-steps with its loads, ReLU and store, and then a
    hash of integers. With `branches`, each round of the hash is conditional.
    """
    steps = statements // 100
    lines = [
        ".version 8.0\n.target sm_80\n.address_size 64",
        ".entry steps (.param .u64 data) .reqntid 32 {",
        f".reg .b32 %r<{statements * 2}>, %hash;\n.reg .b64 %at;\n.reg .pred %p<{statements}>;",
        "ld.param.u64 %at, [data];\nmov.u32 %hash, %laneid;\nmad.wide.u32 %at, %hash, 16, %at;",
    ]
    registers, predicates = (map(f"%{stem}{{}}".format, itertools.count()) for stem in "rp")

    def vector(count: int) -> list[str]:
        return list(itertools.islice(registers, count))

    def braces(names: list[str]) -> str:
        return f"{{{', '.join(names)}}}"

    for step in range(steps):
        total = ["0f00000000"] * 4
        for k in range(12):
            loaded, before, total = vector(4), total, vector(4)
            operands = ", ".join(map(braces, (total, loaded[:2], loaded[2:3], before)))
            lines.append(f"ld.global.v4.b32 {braces(loaded)}, [%at+{512 * (13 * step + k)}];")
            lines.append(f"mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {operands};")
        lines += [f"max.f32 {value}, {value}, 0f00000000;" for value in total]
        lines.append(f"st.global.v4.b32 [%at+{512 * (13 * step + 12)}], {braces(total)};")
        for index in range(7):
            p, values = next(predicates), ["%hash", *vector(6)]
            lines.append(f"setp.gt.u32 {p}, %hash, {step + index};")
            lines.append(
                f"@{p} bra skip{step}_{index};" if branches else f"@{p} not.b32 %hash, %hash;"
            )
            lines += [
                f"mad.lo.u32 {new}, {old}, {old}, 7;" for old, new in itertools.pairwise(values)
            ]
            lines.append(f"xor.b32 %hash, %hash, {values[-1]};")
            lines.append(f"skip{step}_{index}:" if branches else "brev.b32 %hash, %hash;")
    return "\n".join([*lines, "st.global.b32 [%at], %hash;\nret;\n}\n"])


def scaling(folder: Path) -> bool:
    passed = True
    print(f"{STATEMENTS:,} and {10 * STATEMENTS:,} statements ({MAX_GROWTH}x, {MAX_GIGABYTES} GB):")
    for shape, branches in (("one block", False), ("many blocks", True)):
        paths = [folder / "small.ptx", folder / "large.ptx"]
        for path, statements in zip(paths, (STATEMENTS, 10 * STATEMENTS), strict=True):
            path.write_text(kernel(statements, branches))
        cases = {
            ".ptx -t ptx": [[path, "-t", "ptx"] for path in paths],
            ".ptx to .mlir": [[path, "-o", path.with_suffix(".mlir")] for path in paths],
            ".mlir -t ptx": [[path.with_suffix(".mlir"), "-t", "ptx"] for path in paths],
            "recognise-phases": [[*RECOGNISE, path] for path in paths],
        }
        for name, commands in cases.items():
            (small, _), (large, peak) = measure([[XDSL_OPT, *c] for c in commands], 1)
            passed &= (within := large <= MAX_GROWTH * small and peak <= MAX_GIGABYTES)
            figures = f"{small:6.2f} s {large:7.2f} s {large / small:5.1f}x {peak:5.2f} GB"
            print(f"{shape:13}{name:18}{figures}{verdict(within)}", flush=True)
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--repeat", type=int, default=3, help="runs of each enc4 command")
    parser.add_argument("--only", choices=("enc4", "scaling"))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        fast = options.only == "scaling" or enc4(Path(name), options.repeat)
        linear = options.only == "enc4" or scaling(Path(name))
    return int(not (fast and linear))


if __name__ == "__main__":
    sys.exit(main())
