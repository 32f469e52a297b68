"""What each instruction does. Importing a module here adds its instructions to the decoder."""

from . import (
    approximate,
    conversion,
    copies,
    floating,
    images,
    integer,
    lanes,
    matrix,
    movement,
    synchronisation,
    warpgroup,
)
from .decoder import Behaviour, behaviour_of

__all__ = [
    "Behaviour",
    "approximate",
    "behaviour_of",
    "conversion",
    "copies",
    "floating",
    "images",
    "integer",
    "lanes",
    "matrix",
    "movement",
    "synchronisation",
    "warpgroup",
]
