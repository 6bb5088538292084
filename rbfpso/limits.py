"""The stated limits. Input past one is refused before any work is done."""

from typing import Literal

from rbfpso.errors import RbfpsoError

Chip = Literal["cortex-m0", "cortex-m4f", "rv32", "avr"]

MAX_INPUTS = 64
MAX_TARGETS = 16
MAX_NODES = 128
MAX_FEATURES = 128
MAX_MONOMIALS = 1024
MAX_DEGREE = 16
MAX_KNOTS = 4097
MAX_DERIVED = 128
MAX_STATES = 16
MAX_LAG = 4096
MAX_ROWS = 10_000_000
MAX_COLUMNS = 4096
MAX_MODEL_BYTES = 16_000_000


def check_limit(count: int, limit: int, what: str) -> None:
    """Refuse `count` of `what`, a plural noun, if it passes the limit."""
    if count > limit:
        raise RbfpsoError(f"{count:,} {what}: the limit is {limit:,}")
