"""Mish is given as a function, and so is found however a compiler has spelled it."""

from dataclasses import dataclass

import numpy as np
from xdsl_ptx import Activation, RecognisePhasesPass

MISH = Activation("mish", lambda x: x * np.tanh(np.log1p(np.exp(x))), "x * tanh(log(1 + exp(x)))")


@dataclass(frozen=True)
class RecogniseMishPass(RecognisePhasesPass):
    """`recognise-phases`, with mish among the activations."""

    name = "recognise-mish"

    activations = (MISH,)
