"""
Listing a large library and reporting one of its kernels, as multiples of ptxas's time for enc4.

    python benchmarks/libraries.py [--repeat N]

The library is made here: 500 kernels with C++ names and over 50 MB of compressed PTX, in 20
modules. Times are CPU seconds, cuobjdump's included. The exit status is 1 if a limit is exceeded.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from compile_time import ENC4, MAX_GIGABYTES, PTXAS, kernel, measure, verdict

XDSL_PTX = Path(sys.executable).with_name("xdsl-ptx")
FATBINARY = Path(str(PTXAS)).with_name("fatbinary")
MODULES, KERNELS, STATEMENTS = 20, 25, 2100
LIST_LIMIT, EXTRA_LIMIT = 5, 2


def build(folder: Path) -> int:
    """Write `libsteps.so`, and `one.ptx` with the kernel `steps<333>`. Return the bytes of PTX."""
    header, entry, body = kernel(STATEMENTS, branches=True).partition(".entry steps")

    def module(numbers: range) -> str:
        return header + "".join(f"{entry[:7]}_ZN4demo5stepsILi{n}EEEvPf{body}" for n in numbers)

    (folder / "one.ptx").write_text(module(range(333, 334)))
    assembly, size = ['.section .note.GNU-stack,""', '.section .nv_fatbin,"a"'], 0
    for index in range(MODULES):
        size += (folder / "k.ptx").write_text(module(range(index * KERNELS, (index + 1) * KERNELS)))
        options = [f"--create={index}.fatbin", "--image3=kind=ptx,sm=80,file=k.ptx"]
        subprocess.run([FATBINARY, "-64", "--compress-all", *options], cwd=folder, check=True)
        assembly += [".balign 8", f'.incbin "{index}.fatbin"']
    (folder / "steps.s").write_text("\n".join(assembly) + "\n")
    subprocess.run(["cc", "-shared", "steps.s", "-o", "libsteps.so"], cwd=folder, check=True)
    return size


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--repeat", type=int, default=3, help="runs of each command")
    repeat = parser.parse_args().repeat
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        size, library = build(folder), folder / "libsteps.so"
        count = len(subprocess.check_output([XDSL_PTX, "list", library]).splitlines())
        print(f"the library lists {count} kernels, and holds {size / 1e6:.1f} MB of PTX")
        commands = [
            [PTXAS, "-arch=sm_89", ENC4, "-o", folder / "enc4.cubin"],
            [XDSL_PTX, "report", folder / "one.ptx"],
            [XDSL_PTX, "list", library],
            [XDSL_PTX, "report", library, "--entry", "steps<333>"],
        ]
        (unit, _), (alone, _), listing, report = measure(commands, repeat)
    print(f"T, ptxas -arch=sm_89 enc4.ptx: {unit:.2f} s; report of one.ptx: {alone / unit:.2f} T")
    passed = count == MODULES * KERNELS
    for title, (seconds, peak), less, limit in (
        ("list", listing, 0, LIST_LIMIT),
        ("report --entry, less that of one.ptx", report, alone, EXTRA_LIMIT),
    ):
        ratio = (seconds - less) / unit
        passed &= (within := ratio <= limit and peak <= MAX_GIGABYTES)
        print(f"{title:38}{ratio:5.2f} T (limit {limit}) {peak:5.2f} GB{verdict(within)}")
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
