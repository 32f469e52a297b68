"""The PTX text of variables, signatures and directives."""

from ..dialects import ptx
from ..dialects.records import Plain


def _initial_value(value: Plain) -> str:
    return (
        f"{{{', '.join(map(_initial_value, value))}}}" if isinstance(value, tuple) else str(value)
    )


def variable(declared: ptx.Variable) -> str:
    words = [
        declared.linkage,
        declared.space,
        *declared.qualifiers,
        declared.attribute and f"attribute({declared.attribute})",
        declared.align and f"align {declared.align}",
        declared.vector > 1 and f"v{declared.vector}",
        declared.type,
        declared.pointer and "ptr",
        declared.pointer != "generic" and declared.pointer,
        declared.pointer_align and f"align {declared.pointer_align}",
    ]
    dims = "".join("[]" if dim < 0 else f"[{dim}]" for dim in declared.dims)
    initialiser = "".join(f" = {_initial_value(value)}" for value in declared.initialiser)
    return f"{' '.join(f'.{word}' for word in words if word)} {declared.name}{dims}{initialiser}"


def header(module: ptx.ModuleOp) -> list[str]:
    fields = module.header.data
    lines = [f".version {fields.version}", f".target {', '.join(fields.target)}"]
    return [*lines, f".address_size {fields.address_size}"] if fields.address_size else lines


def signature(function: ptx.FuncOp) -> list[str]:
    fields = function.signature.data
    words = [
        fields.linkage and f".{fields.linkage}",
        f".{fields.kind}",
        fields.attribute and f".attribute({fields.attribute})",
        f"({', '.join(map(variable, function.returns))})" if function.returns else "",
        fields.name,
    ]
    params = ",".join(f"\n\t{variable(param)}" for param in function.params)
    lines = [" ".join(filter(None, words)) + (f"({params}\n)" if params else "()")]
    for name, *args in fields.directives:
        lines.append(f".{name} {', '.join(map(str, args))}".rstrip() + ";" * (name == "pragma"))
    return lines


def directive(note: ptx.Directive) -> str:
    name = f"@@{note.name}" if note.name == "DWARF" else f".{note.name}"
    text = name + "".join("," if arg == "," else f" {arg}" for arg in note.args)
    if note.name == "section":
        rows = (
            f".{kind} {','.join(map(str, data))}" if data else kind for kind, *data in note.rows
        )
        return "\n".join(map(str, (text, "{", *rows, "}")))
    if note.bare or note.name in ("loc", "file"):
        return text
    return f"{note.label}: {text};" if note.label else f"{text};"
