"""What a user may say about a data file, where the file itself leaves it open."""

from dataclasses import dataclass

from rbfpso.options import check, option


@dataclass(frozen=True)
class Reading:
    """None leaves the choice to the reader."""

    missing: tuple[str, ...] = option("VALUE", 'One more spelling of "no value".', (), many=True)
    decimal: str | None = option(".|,", "The decimal mark, if it is ambiguous.", choices=(".", ","))
    skip: int = option("N", "Pass over the first N lines.", 0, type=int, within=(0, 10**9))
    sheet: str | None = option("NAME", "The sheet of a workbook.")
    encoding: str | None = option("NAME", "If not UTF-8, UTF-16 or Windows-1252.")
    layout: str | None = option(
        "map|columns",
        "Whether the columns are one quantity, as in a map, or each its own.",
        choices=("map", "columns"),
    )

    def __post_init__(self) -> None:
        check(self)
