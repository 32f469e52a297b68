"""A CUDA header for a cut: structs with names, and the function that a splice calls."""

import re
from collections.abc import Iterator

from ..analyses.union_find import grouped
from .cut_report import Json, field_order

RETURNS_SHARED = "XDSL_PTX_RETURNS_SHARED"

_TYPES = {
    "pred": "bool",
    **{f"b{bits}": f"uint{bits}_t" for bits in (8, 16, 32, 64)},
    "f32": "float",
    "f64": "double",
}

_TEMPLATE = """\
// The interface of {cut} of {kernel}, from xdsl-ptx cut. Include this in one file, and define
//
//     __device__ void {name}_body(const {name}_in &in, {name}_out &out) {{ ... }}
//
// Compile with -D{macro} for a splice with --returns shared.
#pragma once

#include <stdint.h>

struct {name}_in {{
{inputs}}};

struct {name}_out {{
{outputs}}};

static __device__ __forceinline__ void {name}_body(const {name}_in &in, {name}_out &out);

// The rest adapts that function to the calling convention.

struct {name}_results {{
  uint32_t word[{room}];
}};

#ifdef {macro}
extern "C" __device__ void {name}({shared_parameters}) {{
#else
extern "C" __device__ {returned} {name}({parameters}) {{
#endif
  {name}_in in;
{receive}
  {name}_out out = {{}};
  {name}_body(in, out);

#ifdef {macro}
  uint32_t lane;
  asm("mov.u32 %0, %%laneid;" : "=r"(lane));
  [[maybe_unused]] uint32_t *word = scratch + {count} * lane;
#else
  {name}_results results;
  [[maybe_unused]] uint32_t *word = results.word;
#endif
{send}#ifndef {macro}
  return{result};
#endif
}}
"""


def _members(ports: list[Json]) -> str:
    """A register that fills several cells is in each."""
    cells: list[Json] = [port | {"fields": [field]} for port in ports for field in port["fields"]]
    lines: list[str] = []
    for run in grouped(sorted(cells, key=field_order), lambda c: c["fields"][0].partition("[")[0]):
        declarator = re.sub(r"(?<=\[)\d+", lambda last: str(int(last[0]) + 1), run[-1]["fields"][0])
        meanings = dict.fromkeys(c["meaning"] for c in run if c["fields"][0][-3:] == "[0]")
        lines += [f"  // {meaning}\n" for meaning in meanings]
        note = "" if meanings else f" // {run[0]['meaning']}"
        lines.append(f"  {_TYPES[run[0]['type']]} {declarator};{note}\n")
    return "".join(lines)


def _words(port: Json) -> Iterator[str]:
    field = f"out.{port['fields'][0]}"
    bits = {"f32": f"__float_as_uint({field})", "f64": f"__double_as_longlong({field})"}
    value = bits.get(port["type"], field)
    yield value if port["type"][1:] != "64" else f"uint32_t({value})"
    if port["type"][1:] == "64":
        yield f"uint32_t(uint64_t({value}) >> 32)"


def cuda_header(cut: Json) -> str:
    name, count = cut["name"], cut["result_words"]
    parameters = [f"{_TYPES[port['type']]} p{n}" for n, port in enumerate(cut["inputs"])]
    outputs = list(cut["outputs"])
    if len(cut["exits"]) > 1:
        ways = (f"line {each['line']}" if each["line"] else "the end" for each in cut["exits"])
        meaning = ", ".join(f"{number} to {way}" for number, way in enumerate(ways))
        outputs.append({"type": "b32", "fields": ["exit"], "meaning": meaning})
    words = [word for port in outputs for word in _words(port)]

    def listed(items: list[str]) -> str:
        return ",".join("\n    " + ", ".join(items[n : n + 6]) for n in range(0, len(items), 6))

    return _TEMPLATE.format(
        name=name,
        cut=cut["cut"],
        kernel=cut["kernel"],
        macro=RETURNS_SHARED,
        inputs=_members(cut["inputs"]),
        outputs=_members(outputs),
        count=count,
        room=max(count, 1),
        returned=f"{name}_results" if count else "void",
        result=" results" * bool(count),
        parameters=listed(parameters),
        shared_parameters=listed([*parameters, "uint32_t *scratch"]),
        receive="".join(
            f"  in.{field} = p{number};\n"
            for number, port in enumerate(cut["inputs"])
            for field in port["fields"]
        ),
        send="".join(f"  word[{number}] = {word};\n" for number, word in enumerate(words)),
    )
