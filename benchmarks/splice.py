"""
Splices of enc4 on a card: whether each gives the original's bytes, and the ratio of their times.

    python benchmarks/splice.py build DIR     needs nvcc, ptxas and nvlink, and no card
    python benchmarks/splice.py run DIR       needs an sm_90 card
"""

import argparse
import json
import subprocess
from pathlib import Path
from statistics import median

from xdsl.context import Context
from xdsl_ptx import LowerTilesPass, RecognisePhasesPass, emit, lift
from xdsl_ptx.backends.cuda_header import RETURNS_SHARED
from xdsl_ptx.runtime import cuda
from xdsl_ptx.runtime.launch_file import read_launch
from xdsl_ptx.tools.cut import cut
from xdsl_ptx.tools.nvcc import find_cuda_tool
from xdsl_ptx.tools.runner import same_bytes
from xdsl_ptx.tools.splicing import Splice, splice

EXAMPLES = Path(__file__).parents[1] / "examples"
KERNEL, BODY = EXAMPLES / "enc4.ptx", EXAMPLES / "tutorial/phase_8.cu"
ARCH, BLOCK = "-arch=sm_90", (32, 1, 8)
ROUNDS, REPEAT = 3, 10


def call(tool: str, *arguments: str | Path) -> None:
    subprocess.run([find_cuda_tool(tool) or tool, *arguments], check=True)


def build(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    module = lift(KERNEL.read_text(), str(KERNEL))
    activation = cut(module, lines="26610-27058", name="activation")
    for name, text in (cut(module, phases=8).files | activation.files).items():
        (folder / name).write_text(text)
    recipe = folder / "phase_8.toml"
    splices = {
        "cuda_phase_8": Splice(recipe=recipe, body=BODY),
        "cuda_activation": Splice(
            recipe=folder / "activation.toml", body=BODY.with_name("activation.cu")
        ),
        "extern_params": Splice(recipe=recipe, extern="phase_8"),
        "extern_shared": Splice(recipe=recipe, extern="phase_8", returns="shared"),
        "regenerated_21_60": Splice(phases="21-60", regenerate=True),
    }
    shared_bytes = {"original": 0, "raised_and_lowered": 0}
    (folder / "original.ptx").write_text(KERNEL.read_text())
    whole = lift(KERNEL.read_text())
    for step in (RecognisePhasesPass(), LowerTilesPass()):
        step.apply(Context(), whole)
    (folder / "raised_and_lowered.ptx").write_text(emit(whole))
    for name, wanted in splices.items():
        result = splice(module, wanted, block=BLOCK)
        (folder / f"{name}.ptx").write_text(result.text)
        shared_bytes[name] = result.dynamic_shared_bytes

    for name in shared_bytes:
        source, cubin = folder / f"{name}.ptx", folder / f"{name}.cubin"
        if not name.startswith("extern"):
            call("ptxas", ARCH, source, "-o", cubin)
            continue
        caller, callee = folder / "caller.o", folder / "callee.cubin"
        macros = [f"-D{RETURNS_SHARED}"] * (splices[name].returns == "shared")
        call("ptxas", "-c", ARCH, source, "-o", caller)
        call("nvcc", "-rdc=true", "-cubin", ARCH, f"-I{folder}", *macros, BODY, "-o", callee)
        call("nvlink", ARCH, caller, callee, "-o", cubin)
    (folder / "kernels.json").write_text(json.dumps(shared_bytes))


def run(folder: Path) -> None:
    launch = read_launch(EXAMPLES / "enc4_large.toml")
    kernels: dict[str, int] = json.loads((folder / "kernels.json").read_text())
    times: dict[str, list[float]] = {name: [] for name in kernels}
    identical = dict.fromkeys(kernels, True)
    wanted = None
    # Taking turns keeps a drift of the clock out of the ratios.
    for _ in range(ROUNDS):
        for name, shared in kernels.items():
            args, buffers = launch.instantiate()
            cubin = (folder / f"{name}.cubin").read_bytes()
            times[name] += cuda.run(cubin, "enc4", launch.grid, BLOCK, args, shared, repeat=REPEAT)
            wanted = wanted or buffers
            identical[name] &= all(same_bytes(wanted[key], buffers[key]) for key in buffers)
    assert wanted and not any(
        same_bytes(wanted[key], launch.buffers[key]) for key in launch.outputs
    )
    for name, samples in times.items():
        verdict = "identical" if identical[name] else "DIFFERENT"
        ratio = median(samples) / median(times["original"])
        print(f"{name:20} {verdict}  {median(samples):7.3f} ms  {ratio:.3f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=("build", "run"))
    parser.add_argument("folder", type=Path)
    options = parser.parse_args()
    {"build": build, "run": run}[options.step](options.folder)
