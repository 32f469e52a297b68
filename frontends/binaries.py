"""The PTX inside libraries, executables, objects and fat binaries, through NVIDIA's cuobjdump."""

import re
import shutil
import struct
import subprocess
import sysconfig
import tempfile
from pathlib import Path

from ..dialects.diagnostics import PtxError

MAX_DUMP_BYTES = 1 << 30

_ELF = b"\x7fELF"
_KINDS = {
    _ELF: "a cubin or another ELF binary",
    b"\x50\xed\x55\xba": "a fatbin",
    b"!<arch>\n": "a static library",
    b"MZ": "a Windows binary",
}
_UNPACK = "unpack it, and give the library or the PTX inside"
_FOREIGN_KINDS = {
    (b"PK\3\4",): f"a zip archive, such as a wheel; {_UNPACK}",
    (b"\x1f\x8b", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"BZh"): f"a compressed file; {_UNPACK}",
    (b"!<thin>\n",): "a thin archive, which only names its objects; give one of those",
    (b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe"): "a Mach-O binary, which cuobjdump cannot read",
    (b"BC\xc0\xde",): "LLVM bitcode, not PTX; `llc -march=nvptx64` compiles it",
    (b"\3\2\x23\7",): "SPIR-V, not PTX",
    (b"__CLANG_OFFLOAD_BUNDLE__", b"CCOB"): "a bundle of HIP code, not PTX",
}
MAGIC_BYTES = 32


def find_cuda_tool(name: str) -> str | None:
    """Return the path of a CUDA program: on the path, or else in NVIDIA's wheels."""
    wheel = Path(sysconfig.get_path("purelib"), "nvidia", "cu13", "bin")
    return shutil.which(name) or shutil.which(name, path=wheel)


def binary_kind(head: bytes) -> str | None:
    """Return what a file that starts with `head` is, or None if it cannot hold a fat binary."""
    return next((kind for magic, kind in _KINDS.items() if head.startswith(magic)), None)


def foreign_kind(head: bytes) -> str | None:
    """Return what a file that is often mistaken for a CUDA binary is, with any advice."""
    return next((kind for magics, kind in _FOREIGN_KINDS.items() if head.startswith(magics)), None)


def dump(path: Path, name: str, target: str | None = None) -> str:
    """Return what `cuobjdump -ptx` prints, for one target or all. `name` is the file to blame."""
    with path.open("rb") as stream:
        head = stream.read(64)
    kind = binary_kind(head)
    if _is_truncated(path, head):
        raise PtxError(f"this is the start of {kind}, but the file is truncated", name, 1, 1)
    text, complaint = _cuobjdump(path, name, "-ptx", *(["-arch", target] if target else []))
    if complaint is None and ".version" in text:
        return text
    if complaint is not None and "does not contain device code" not in complaint:
        cause = f"this starts as {kind}, but is truncated or damaged; cuobjdump says: {complaint}"
    elif architectures := ", ".join(_targets(path, name, "-lelf")):
        cause = (
            f"this holds only machine code, for {architectures}, and no PTX; "
            "nvcc keeps PTX with -gencode arch=compute_XX,code=compute_XX"
        )
    elif "Fatbin nvvm code" in text:
        cause = "this holds only code for link-time optimisation, and no PTX; link it first"
    else:
        cause = f"this is {kind}, but it holds no CUDA code"
    raise PtxError(cause, name, 1, 1)


def ptx_targets(path: Path) -> list[str]:
    """Return the targets for which a binary holds PTX, the oldest first."""
    return _targets(path, str(path), "-lptx")


def _targets(path: Path, name: str, option: str) -> list[str]:
    listing, _ = _cuobjdump(path, name, option)
    found = set(re.findall(r"\.(sm_(\d+)[a-z]?)\.(?:cubin|ptx)$", listing, re.MULTILINE))
    return [target for target, _ in sorted(found, key=lambda pair: (int(pair[1]), pair[0]))]


def _is_truncated(path: Path, head: bytes) -> bool:
    """Look for what cuobjdump passes over in silence: a cut-off section table or member."""
    size = path.stat().st_size
    if head.startswith(_ELF):
        if len(head) < 64 or head[4:6] != b"\2\1":  # Only 64-bit little-endian files are checked.
            return len(head) < 64
        table, entry_size, entries = struct.unpack_from("<Q10xHH", head, 40)
        return table + entry_size * entries > size
    end = 8
    with path.open("rb") as stream:
        while head.startswith(b"!<arch>") and end < size:
            stream.seek(end + 48)
            if not (length := stream.read(10).strip()).isdigit():
                return True
            end += 60 + int(length) + int(length) % 2
    return end > size + 1


def _cuobjdump(path: Path, name: str, *options: str) -> tuple[str, str | None]:
    """Return the output and, if the program failed, its last message."""
    if (program := find_cuda_tool("cuobjdump")) is None:
        raise PtxError("reading a binary needs cuobjdump: pip install 'xdsl-ptx[binaries]'", name)
    command = [program, *options, path.resolve()]
    with (
        tempfile.TemporaryFile() as errors,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors) as process,
    ):
        assert process.stdout is not None
        data = process.stdout.read(MAX_DUMP_BYTES + 1)
        if len(data) > MAX_DUMP_BYTES:
            process.kill()
            cause = f"its PTX is larger than the limit of {MAX_DUMP_BYTES >> 30} GiB"
            raise PtxError(f"{cause}; `cuobjdump -xptx` extracts single modules", name, 1, 1)
        text = data.decode(errors="replace")
        if not process.wait():
            return text, None
        errors.seek(0)
        said = errors.read().decode(errors="replace").strip() or f"status {process.returncode}"
    last = re.sub(r"^cuobjdump \w+ *: ", "", said.splitlines()[-1])
    return text, last.replace(str(path.resolve()), name)
