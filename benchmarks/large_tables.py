"""Time and peak memory of `rbfpso train`, CSV reading included.

python benchmarks/large_tables.py
"""

import tempfile
from pathlib import Path

from processes import measure, write_table
from tables import print_header, print_row

SIZES, INPUTS = (100_000, 250_000, 500_000, 1_000_000), 8
METHODS = ("auto", "two-stage", "ipso-rols")


def train(table: Path, method: str) -> str:
    """The processor time and the peak resident memory of one run."""
    cost = measure("rbfpso", "train", table, "--method", method, "-o", table.with_suffix(".json"))
    return f"{cost.processor_seconds:.1f} s, {cost.megabytes:.0f} MB"


def main() -> None:
    print_header(f"rows x {INPUTS} inputs", *(f"`{method}`" for method in METHODS))
    with tempfile.TemporaryDirectory() as folder:
        table = Path(folder) / "table.csv"
        for rows in SIZES:
            write_table(table, rows, INPUTS)
            print_row(f"{rows:,}", *(train(table, method) for method in METHODS))


if __name__ == "__main__":
    main()
