"""What enc4.cu computes, as plain matrices in NumPy.

The model rounds to e4m3 wherever the kernel does, and to f16 between stages. Within a sum it uses
f32, where the kernel uses f16, so the two agree closely but not in every bit.

The functions take the buffers of enc4.toml by name. Images are indexed [y, x, channel].
"""

from collections.abc import Mapping

import numpy as np
from ml_dtypes import float8_e4m3fn

CHANNELS, HEADS, HEAD_STRIDE, CHUNKS = 160, 8, 27648, 20

# Positions (y, x) of a window's 64 tokens, then of the 32 that border it.
WINDOW = [(y, x) for y in range(8) for x in range(8)]
BORDER = [(y, x) for y in (-1, 8) for x in range(8)] + [(y, x) for x in (-1, 8) for y in range(8)]


def f16(x: np.ndarray) -> np.ndarray:
    return x.astype(np.float16).astype(np.float32)


def e4m3(x: np.ndarray) -> np.ndarray:
    return np.clip(f16(x), -448, 448).astype(float8_e4m3fn).astype(np.float32)


def from_planes(planes: np.ndarray) -> np.ndarray:
    """The image in e4m3 planes, which keep channel 16h + 8j + 2t + i at byte 16h + 4t + 2j + i."""
    count, height, width, _ = planes.shape
    split = planes.astype(np.float32).reshape(count, height, width, 2, 4, 2, 2)
    return np.einsum("pyxhtji->yxphjti", split).reshape(height, width, 32 * count)


class Weights:
    """Reads matrices out of the weight image, which holds them in the order that lanes load."""

    def __init__(self, image: np.ndarray):
        self.bytes = image.view(np.uint8)

    def _read(self, offset: int, count: int, dtype: type) -> np.ndarray:
        return np.frombuffer(self.bytes, dtype, count, offset).astype(np.float32)

    def vector(self, offset: int, columns: int) -> np.ndarray:
        return self._read(offset, columns, np.float16)

    def matrix(self, offset: int, rows: int, columns: int) -> np.ndarray:
        values = self._read(offset, rows * columns, float8_e4m3fn)
        split = values.reshape(columns // 16, rows // 32, 8, 4, 2, 2, 2, 2)
        return np.einsum("pkgtnhji->khjtipng", split).reshape(rows, columns)

    def stacked(self, offset: int) -> np.ndarray:
        """A 160x32 matrix that is stored as five of 32x32."""
        return np.vstack([self.matrix(offset + 1024 * k, 32, 32) for k in range(5)])

    def score_bias(self, offset: int) -> np.ndarray:
        split = self._read(offset, 64 * 96, np.float16).reshape(6, 4, 8, 4, 2, 2, 2)
        return np.einsum("pmgtnri->mrgpnti", split).reshape(64, 96)


def rms_norm(x: np.ndarray, gain: np.ndarray) -> np.ndarray:
    inverse = f16(1 / np.sqrt(f16((x * x).sum(-1, keepdims=True) + 2**-13)))
    return f16(x * f16(inverse * gain))


def cubic_softmax(scores: np.ndarray) -> np.ndarray:
    m = np.clip(f16(scores * 0.017181396484375), -0.55615234375, 0.55615234375)
    u = f16(1.375 + m * f16(0.92724609375 - m * m))
    # The kernel's bit shift is a piecewise linear 2 ** power.
    whole, fraction = np.divmod(32 * (u - 1) - 15, 1)
    raised = 2**whole * (1 + fraction)
    return raised * f16(1 / f16(raised.sum(-1, keepdims=True)))


def clamped_cubic(x: np.ndarray) -> np.ndarray:
    y = np.clip(x, -2, 2)
    return x * f16(0.5 + y * f16(0.412109375 - 0.0810546875 * np.abs(y)))


def attention(x: np.ndarray, weights: Weights) -> np.ndarray:
    """From [window, 96 tokens, channel] to the projected result for the first 64 tokens."""
    normed = e4m3(rms_norm(x, weights.vector(0, CHANNELS)))
    result = weights.vector(221504, CHANNELS)
    for head in range(0, HEADS * HEAD_STRIDE, HEAD_STRIDE):
        keys = e4m3(normed @ weights.stacked(head + 320))
        values = e4m3(normed @ weights.stacked(head + 5440))
        scores = f16(keys[:, :64] @ keys.swapaxes(1, 2) + weights.score_bias(head + 10560))
        mixed = e4m3(e4m3(cubic_softmax(scores)) @ values)
        result = result + mixed @ weights.matrix(head + 22848, 32, CHANNELS)
    return result


def mlp(x: np.ndarray, weights: Weights) -> np.ndarray:
    chunks = [222144] + [232768 + 10304 * i for i in range(CHUNKS - 1)]
    up = np.hstack([weights.matrix(chunk, CHANNELS, 32) for chunk in chunks])
    up_bias = np.hstack([weights.vector(chunk + 5120, 32) for chunk in chunks])
    down = np.vstack([weights.matrix(chunk + 5184, 32, CHANNELS) for chunk in chunks])
    normed = e4m3(rms_norm(x, weights.vector(221824, CHANNELS)))
    hidden = e4m3(clamped_cubic(f16(normed @ up + up_bias)))
    return hidden @ down + weights.vector(232448, CHANNELS)


def encode(buffers: Mapping[str, np.ndarray], shift: tuple[int, int]) -> np.ndarray:
    """The `tokens` image, for a window grid that is moved left and up by `shift` = (x, y)."""
    image, weights = from_planes(buffers["input"]), Weights(buffers["weights"])
    height, width, _ = image.shape
    left, top = shift
    # Reflection supplies the border tokens, and what the outermost windows overhang.
    margin = 9
    padded = np.pad(image, ((margin, margin), (margin, margin), (0, 0)), "reflect")
    corners = np.array([(y, x) for y in range(-top, height, 8) for x in range(-left, width, 8)])
    y, x = (margin + corners[:, None] + np.array(WINDOW + BORDER)).transpose(2, 0, 1)

    tokens = padded[y, x]
    tokens = f16(tokens[:, :64] + attention(tokens, weights))
    padded[y[:, :64], x[:, :64]] = e4m3(tokens + mlp(tokens, weights))
    return padded[margin:-margin, margin:-margin]


def patches(image: np.ndarray) -> np.ndarray:
    """The image's 2x2 patches, indexed [y, x, corner, channel]."""
    return np.stack([image[y::2, x::2] for y in range(2) for x in range(2)], axis=2)


def merge(buffers: Mapping[str, np.ndarray], tokens: np.ndarray) -> np.ndarray:
    """The `merged` image."""
    weights = Weights(buffers["weights"])
    rows = patches(tokens).reshape(len(tokens) // 2, -1, 4 * CHANNELS)
    matrix = weights.matrix(428544, 4 * CHANNELS, CHANNELS)
    return e4m3(rows @ matrix + weights.vector(530944, CHANNELS))


def filter_colour(buffers: Mapping[str, np.ndarray], tokens: np.ndarray) -> dict[str, np.ndarray]:
    """The three surfaces."""
    weights = Weights(buffers["weights"])
    logits = f16(tokens @ weights.matrix(531264, CHANNELS, 16) + weights.vector(533824, 16))
    taps = np.exp(logits[..., :9])
    taps /= taps.sum(-1, keepdims=True)
    gate = 1 / (1 + np.exp(-logits[..., 9:10]))

    colour = buffers["colour"][..., :3].astype(np.float32)
    padded = np.pad(colour, ((1, 1), (1, 1), (0, 0)), "edge")
    around = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(0, 1))
    smooth = np.einsum("yxct,yxt->yxc", around.reshape(*colour.shape, 9), taps)
    detail = colour - gate * smooth
    return {
        "filtered": np.dstack([smooth, gate]),
        "detail": np.dstack([detail, taps[..., 4]]),
        "coarse": np.pad(patches(detail).mean(2), ((0, 0), (0, 0), (0, 1))),
    }


def enc4(buffers: Mapping[str, np.ndarray], shift: tuple[int, int]) -> dict[str, np.ndarray]:
    """All five outputs. Compare `tokens` and `merged` with `from_planes` of the kernel's."""
    tokens = encode(buffers, shift)
    return {"tokens": tokens, "merged": merge(buffers, tokens), **filter_colour(buffers, tokens)}
