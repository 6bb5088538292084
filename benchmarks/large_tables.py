"""Time and peak memory of `rbfpso train` with the papers' methods, CSV reading included.

python benchmarks/large_tables.py
"""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
from problems import smooth_table

SIZES = (100_000, 250_000, 500_000, 1_000_000)
PART_ROWS = 50_000  # written in parts, because a child's peak memory starts from its parent's


def write_table(path: Path, rows: int) -> None:
    with path.open("w") as file:
        print("a,b,c,d,e,f,g,h,y", file=file)
        for seed in range(rows // PART_ROWS):
            part = smooth_table(PART_ROWS, seed)
            np.savetxt(file, np.column_stack([part.x_train, part.y_train]), "%.6f", ",")


def train(table: Path, method: str) -> str:
    """The processor time and the peak resident memory of one run."""
    command = ["rbfpso", "train", table, "--method", method, "-o", table.with_suffix(".json")]
    silence = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    child = os.posix_spawnp(command[0], command, os.environ, file_actions=silence)
    _, status, usage = os.wait4(child, 0)
    if status:
        sys.exit(f"rbfpso train --method {method} failed")
    return f"{usage.ru_utime + usage.ru_stime:.1f} s, {usage.ru_maxrss / 1024:.0f} MB"


def main() -> None:
    print("| rows x 8 inputs | `two-stage` | `ipso-rols` |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        table = Path(folder) / "table.csv"
        for rows in SIZES:
            write_table(table, rows)
            print(f"| {rows:,} | {train(table, 'two-stage')} | {train(table, 'ipso-rols')} |")


if __name__ == "__main__":
    main()
