"""Finding that an input is an angle, because an angle target goes round with it."""

from rbfpso.methods.angles.harmonics import seam
from rbfpso.methods.angles.jumps import SIGNIFICANT, familiar_periods, thinned
from rbfpso.methods.angles.winding import (
    FOLLOWS,
    covers_the_turn,
    likeliest_winding,
    set_angles,
    wrapped_turns,
)
from rbfpso.model import Floats

_ROUNDING = 1e-7  # of a turn: a remainder that varies less than this is constant


def followed_period(x: Floats, target_turns: Floats) -> float | None:
    """A familiar period over which the target makes whole turns, and comes back to its start."""
    for period in familiar_periods(x):
        if covers_the_turn(turns := x / period):
            (winding,), agreement = likeliest_winding(turns[None], target_turns)
            left = wrapped_turns(target_turns - winding * turns)
            if winding and agreement > FOLLOWS and _closes(turns, left):
                return period
    return None


def _closes(turns: Floats, remainders: Floats) -> bool:
    """Whether the remainders have no jump where the input passes from one turn to the next."""
    points, remainders = thinned(turns[:, None], remainders)
    if remainders.std() < _ROUNDING:
        return True
    jump, deviation = seam(set_angles(points[:, 0]), points[:, 0], remainders)
    return abs(jump) <= SIGNIFICANT * deviation
