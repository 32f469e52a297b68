"""How marks pass through tensor-core multiplies and the fragments of their matrices."""

import numpy as np

from ...dialects import ptx
from ...dialects.fragments import Role, multiply_of
from ..emulator.floats import FORMATS, Array
from ..emulator.matrices import Fragment, fragment_of
from .arithmetic import mark_new_specials
from .marks import Flow, bytes_in, whole


def moved_fragment(form: ptx.Form) -> tuple[Fragment, int]:
    """Return what a `wmma.load` or `wmma.store` moves, and its number of lines in memory."""
    name, words = form.types[-1], form.modifiers
    shape = next(word for word in words if word[0] == "m")
    multiply = multiply_of(f"wmma.mma.{shape}.{name}.{name}.{name}.{name}")
    assert multiply is not None
    roles: tuple[Role, ...] = ("a", "b", "c", "d")
    fragment = fragment_of(multiply, next(role for role in roles if role in words))
    return fragment, fragment.shape[1 if "row" in words else 2]


def elements_of(marks: Array, bits: int) -> Array:
    """Return a mark for each element of the bytes along the last axis."""
    merged = whole(marks.reshape(*marks.shape[:-1], -1, max(bits // 8, 1)))
    return merged.repeat(8 // bits, axis=-1) if bits < 8 else merged


def bytes_of(elements: Array, bits: int) -> Array:
    """Invert `elements_of`."""
    if bits < 8:
        return whole(elements.reshape(*elements.shape[:-1], -1, 8 // bits))
    return elements.repeat(bits // 8, axis=-1)


def read_matrices(f: Flow, operand: ptx.Operand, fragment: Fragment) -> Array:
    marks = f.read(operand, bytes_in(fragment.register_type))
    return fragment.arrange(elements_of(marks, fragment.bits))


def write_matrices(f: Flow, fragment: Fragment, matrices: Array) -> None:
    held = fragment.distribute(matrices).reshape(f.x.threads.count, -1)
    f.write(f.form.args[0], bytes_of(held, fragment.bits))


def multiply_accumulate(f: Flow, shared: list[Array | None]) -> None:
    """Mark the rows and columns of D. `shared` has the marks of what a wgmma reads there."""
    form, product = f.form, f.product
    multiply = multiply_of(form.mnemonic)
    assert product is not None and multiply is not None
    overflows = multiply.d_type in FORMATS and not np.isfinite(product.d).all()
    if not f.is_marked and not overflows and all(marks is None for marks in shared):
        return
    a, b, c, d = (fragment_of(multiply, role) for role in ("a", "b", "c", "d"))
    count = len(product.d)
    if form.opcode == "wgmma":
        first = 5 if multiply.sparse else 3
        *_, turn_a, turn_b = 0, 0, *form.args[first + 3 :]
        right = _from_shared(shared[-1], b, (count, multiply.n), bool(turn_b)).swapaxes(1, 2)
        if len(shared) == 2:
            left = _from_shared(shared[0], a, (count, multiply.m), bool(turn_a))
        else:
            left = read_matrices(f, form.args[1], a)
        kept = f.values(form.args[first], "pred")[::32].repeat(16).reshape(count, -1, 1)
        marks = read_matrices(f, form.args[0], d) * kept
    else:
        left, right = read_matrices(f, form.args[1], a), read_matrices(f, form.args[2], b)
        marks = read_matrices(f, form.args[3], c)

    rows, columns = left.max(axis=2, keepdims=True), right.max(axis=1, keepdims=True)
    factors = np.maximum(rows, columns)
    if multiply.d_type not in FORMATS and not multiply.sparse and multiply.a_type != "b1":
        # Unlike a float, any integer times zero is zero.
        bad_a, bad_b = (left != 0) * np.ones_like(product.a), (right != 0) * np.ones_like(product.b)
        factors *= bad_a @ (bad_b | (product.b != 0)) + (product.a != 0) @ bad_b > 0
    write_matrices(f, d, np.maximum(marks, factors))
    if overflows:
        finite, nan = ~_reached(~np.isfinite(product.a), ~np.isfinite(product.b)), np.isnan
        finite &= np.isfinite(product.c)
        any_nan = _reached(nan(product.a), nan(product.b)) | nan(product.c)
        held = [
            d.distribute(m).reshape(f.x.threads.count, -1) for m in (product.d, finite, any_nan)
        ]
        new = d.arrange(mark_new_specials(f, *held))
        write_matrices(f, d, np.maximum(np.maximum(marks, factors), new))


def _reached(in_a: Array, in_b: Array) -> Array:
    """Return the elements of D whose row of A or column of B has a flag."""
    return in_a.max(axis=2, keepdims=True) | in_b.max(axis=1, keepdims=True)


def _from_shared(
    marks: Array | None, fragment: Fragment, shape: tuple[int, int], transposed: bool
) -> Array:
    """Return an operand's marks as `[warpgroup, m or n, k]`; `shape` is the first two sizes."""
    if marks is None:
        return np.zeros((*shape, 1), np.int64)
    elements = elements_of(marks, fragment.bits)
    if transposed:
        return elements.reshape(shape[0], -1, shape[1]).swapaxes(1, 2)
    return elements.reshape(*shape, -1)
