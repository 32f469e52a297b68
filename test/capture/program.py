"""A short PyTorch program for a card. Its argument is the library built from kernels.cu."""

import ctypes as c
import sys

import torch
import triton
import triton.language as tl


@triton.jit
def linear(x, w, y, depth, scale, BLOCK: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    steps = tl.arange(0, BLOCK)
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for start in range(0, depth, BLOCK):
        a = tl.load(x + rows[:, None] * depth + start + steps[None, :])
        b = tl.load(w + (start + steps[:, None]) * BLOCK + steps[None, :])
        total += tl.dot(a, b)
    tl.store(
        y + rows[:, None] * BLOCK + steps[None, :], tl.maximum(total * scale, 0).to(tl.float16)
    )


def main(path):
    torch.manual_seed(0)
    x, w = torch.randn(64, 96).half().cuda(), torch.randn(96, 32).half().cuda()
    y, out = torch.zeros(64, 32).half().cuda(), torch.zeros(32, 32).cuda()
    for _ in range(3):
        linear[(2,)](x, w, y, 96, 0.1, BLOCK=32, num_warps=1, num_stages=2)
    library, address = c.CDLL(path), lambda tensor: c.c_void_p(tensor.data_ptr())
    assert not library.launch_blend(address(y), address(out), 32, 32, c.c_float(0.3))
    assert not library.launch_amplify(address(out), (c.c_float * 4)(1, 2, 3, 4))
    print("sum", out.cpu().sum().item())


if __name__ == "__main__":
    main(sys.argv[1])
