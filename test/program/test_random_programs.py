"""Naming the idioms of a random program changes no result, and the program has a summary."""

import math
import random

import numpy as np
import pytest
from xdsl_ptx.backends.program.summary import summarise
from xdsl_ptx.passes.idioms import name_idioms, simplify_for_reading

FORMULAS = [
    "add.f32(x0, x1)",
    "mul.f32(x0, x1)",
    "max.f32(x0, mul.f32(x1, 0.25))",
    "max.f32(sub.f32(x0, x1), 0.0)",
    "ex2.approx.f32(sub.f32(x0, x1))",
    "div.rn.f32(x0, x1)",
    "mul.f32(x0, rsqrt.approx.f32(fma.rn.f32(x1, 0.125, 1e-05)))",
    "selp.f32(x0, -inf, setp.gt.f32(x1, 0.0))",
    "lg2.approx.f32(abs.f32(fma.rn.f32(x0, x0, x1)))",
]
SHAPES = [(), (1, 1), (8,), (1, 8), (8, 1), (8, 8), (2, 4, 8), (64,), (4, 2), (1, 4, 2)]


def typed(shape, element="f32"):
    return f"!tile.tile<{'x'.join([*map(str, shape), element])}>"


class Builder:
    def __init__(self, seed):
        self.rng, self.lines, self.tiles, self.counters = random.Random(seed), [], {}, ["%block"]

    def emit(self, text, shape, element="f32"):
        name = f"%{len(self.lines)}"
        self.lines.append(f"{name} = {text} : {typed(shape, element)}")
        if element == "f32":
            self.tiles[name] = shape
        return name

    def read(self, shape):
        at = self.rng.choice(self.counters)
        if len(shape) == 2 and self.rng.random() < 0.7:
            start = f"%start{len(self.lines)}"
            self.lines.append(f'{start} = tile.index({at}) <"8 * x0"> : index')
            corner = ", ".join(self.rng.sample([start, "%c0"], 2))
            return self.emit(f"tile.read(%matrix, {corner}) <bits = 0>", shape)
        steps = "".join(f" + {math.prod(shape[n + 1 :])} * i{n}" for n in range(len(shape)))
        offsets = self.emit(f'tile.index({at}) <"x0{steps}">', shape, "s32")
        return self.emit(f"tile.gather(%x, {offsets}) <bits = 0>", shape)

    def pick(self, shape, broadcast=False):
        def fits(own):
            sizes = zip(own, shape, strict=False)
            repeats = len(own) in (0, len(shape)) and all(n in (1, m) for n, m in sizes)
            return repeats if broadcast else own == shape

        found = [name for name, own in self.tiles.items() if fits(own)]
        return self.rng.choice(found[-3:]) if found else self.read(shape)

    def step(self):
        rng = self.rng
        x, shape = rng.choice(list(self.tiles.items())[-4:])
        axis, kind = rng.randrange(len(shape) or 1), rng.randrange(12)
        if kind == 0:
            self.read(rng.choice(SHAPES))
        elif kind == 1:
            alike = [new for new in [shape, *SHAPES] if math.prod(new) == math.prod(shape)]
            self.emit(f"tile.reshape({x})", rng.choice(alike))
        elif kind == 2 and shape:
            axes = rng.sample(range(len(shape)), len(shape))
            self.emit(f"tile.permute({x}) <axes = {axes}>", tuple(shape[n] for n in axes))
        elif kind in (3, 4) and shape:
            how = rng.choice(["add", "add", "max"])
            reduction = f'<combiner = "{how}", axis = {axis}> <"{how}.f32(x0, x1)">'
            self.emit(f"tile.reduce({x}) {reduction}", (*shape[:axis], 1, *shape[axis + 1 :]))
        elif kind == 5:
            a, b, c = (self.pick((8, 8)) for _ in "abc")
            self.emit(f'tile.gemm({a}, {b}, {c}) <instruction = "fma.rn.f32">', (8, 8))
        elif kind == 6 and shape:
            size = shape[axis]
            wide = (*shape[:axis], 2 * size, *shape[axis + 1 :])
            both = self.emit(f"tile.concat({x}, {self.pick(shape)}) <axis = {axis}>", wide)
            formula = rng.choice(["i0", "2 * i0 + 1", "i0 // 2", "i0 ^ 1"])
            indices = self.emit(f'tile.index <"{formula}">', (size,), "s32")
            self.emit(f"tile.take({both}, {indices}) <axis = {axis}>", shape)
        elif kind == 7 and len(self.counters) < 3:
            self.loop(x, shape)
        elif kind == 8:
            self.emit(f"tile.broadcast({self.pick(shape, True)})", shape)
        else:
            self.emit(f'tile.map({x}, {self.pick(shape, True)}) <"{rng.choice(FORMULAS)}">', shape)

    def loop(self, initial, shape):
        name, outer = f"%loop{len(self.lines)}", dict(self.tiles)
        self.lines.append(
            f"{name} = scf.for {name}i = %c0 to %c3 step %c1 "
            f"iter_args({name}x = {initial}) -> ({typed(shape)}) {{"
        )
        self.counters.append(f"{name}i")
        self.tiles[f"{name}x"] = shape
        self.read(shape)
        for _ in range(self.rng.randrange(4)):
            self.step()
        formula = self.rng.choice(FORMULAS[:3])
        last = self.emit(f'tile.map({name}x, {self.pick(shape, True)}) <"{formula}">', shape)
        self.lines.append(f"scf.yield {last} : {typed(shape)} }}")
        self.counters.pop()
        self.tiles = outer | {name: shape}

    def text(self):
        self.read((8, 8))
        for _ in range(14):
            self.step()
        for place, (x, shape) in enumerate(list(self.tiles.items())[-3:]):
            steps = "".join(f" + {math.prod(shape[n + 1 :])} * i{n}" for n in range(len(shape)))
            formula = f"{1024 * place} + 512 * x0{steps}"
            offsets = self.emit(f'tile.index(%block) <"{formula}">', shape, "s32")
            self.lines.append(f"tile.scatter({x}, %y, {offsets}) <>")
        body = "\n".join(self.lines)
        return f"""
            tile.program <kernel = "k", names = ["x", "y"], grid = [2, 1, 1],
                          examples = [[20, 20], [3072]]> {{
            ^bb0(%x: !tile.buffer<f32>, %y: !tile.buffer<f32>):
              {"".join(f"%c{n} = arith.constant {n} : index " for n in (0, 1, 3, 20))}
              %block = tile.block_id <axis = 0> : index
              %matrix = tile.view(%x, %c0, %c20, %c20, %c20, %c1) : !tile.strided<2, f32>
              {body}
            }}"""


@pytest.mark.parametrize("seed", range(16))
def test_a_random_program(seed, parse_program, run_numpy):
    program = parse_program(Builder(seed).text())
    x = np.random.default_rng(seed).uniform(0.1, 1, (20, 20)).astype(np.float32)
    before = run_numpy(program, {"x": x, "y": np.zeros(3072, np.float32)})["y"]
    if seed % 2:
        simplify_for_reading(program)
    name_idioms(program)
    program.verify()
    after = run_numpy(program, {"x": x, "y": np.zeros(3072, np.float32)})["y"]
    np.testing.assert_allclose(after, before, rtol=1e-3, atol=1e-5)
    assert summarise(program).formula.count("y[") >= 1
