"""Every `xdsl-opt` imports this file, so the pass loads only when it is used."""

from xdsl.universe import Universe


def get_recognise_mish():
    from .mish import RecogniseMishPass

    return RecogniseMishPass


UNIVERSE = Universe(all_passes={"recognise-mish": get_recognise_mish})
