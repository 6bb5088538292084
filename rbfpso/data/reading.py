"""What a user may say about a data file, where the file itself leaves it open."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Reading:
    """None leaves the choice to the reader."""

    missing: tuple[str, ...] = ()  # more spellings of "no value"
    decimal: str | None = None  # "." or ","
    skip: int = 0  # lines at the top
    sheet: str | None = None
    encoding: str | None = None
