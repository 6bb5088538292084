"""What a user may say about a data file, where the file itself leaves it open."""

from dataclasses import dataclass

from rbfpso.errors import RbfpsoError


@dataclass(frozen=True)
class Reading:
    """None leaves the choice to the reader."""

    missing: tuple[str, ...] = ()  # more spellings of "no value"
    decimal: str | None = None  # "." or ","
    skip: int = 0  # lines at the top
    sheet: str | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise RbfpsoError(f"--decimal is '.' or ',', not {self.decimal!r}")
        if not isinstance(self.skip, int) or self.skip < 0:
            raise RbfpsoError(f"--skip takes a whole number from 0, not {self.skip!r}")
