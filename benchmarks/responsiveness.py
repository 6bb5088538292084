"""Start-up of the commands beside importing NumPy, and `Model.predict` beside a tanh MLP.

python benchmarks/responsiveness.py
"""

import os
import sys
import tempfile
import timeit
import warnings
from functools import partial
from pathlib import Path

from device_models import SHAPES
from processes import measure, smooth_rows
from sklearn.neural_network import MLPRegressor
from tables import print_header, print_row

import rbfpso

REPEATS = 15


def start_up(model: rbfpso.Model) -> None:
    with tempfile.TemporaryDirectory() as folder:
        # Bytecode as an installed package has it, whatever the shell's setting.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = folder
        model.save(path := Path(folder) / "model.json")
        commands = {
            'python -c "import numpy"': [sys.executable, "-c", "import numpy"],
            "rbfpso --help": ["rbfpso", "--help"],
            "rbfpso info": ["rbfpso", "info", path],
            "rbfpso export --c": ["rbfpso", "export", "--c", path],
        }
        runs = [[measure(*words).seconds for words in commands.values()] for _ in range(REPEATS)]
    best = [min(times) for times in zip(*runs, strict=True)]
    print_header("command", "time", "ratio")
    for name, seconds in zip(commands, best, strict=True):
        print_row(f"`{name}`", f"{seconds * 1e3:.0f} ms", f"{seconds / best[0]:.2f}")


def prediction(model: rbfpso.Model) -> list[str]:
    """A table row. The peer has as many parameters, and is spared the scaling of its inputs."""
    inputs = len(model.inputs)
    table = smooth_rows(1_000_000, inputs)
    x = table[:, :-1].copy()
    peer = MLPRegressor(
        hidden_layer_sizes=(model.parameters - 1) // (inputs + 2), activation="tanh", max_iter=1
    )
    with warnings.catch_warnings(action="ignore"):  # its weights do not change its speed
        peer.fit(x[:100], table[:100, -1])
    cells = [f"{inputs} x {model.nodes}"]
    for rows, calls, unit, scale in ((x[:1], 2000, "µs", 1e6), (x, 1, "ms", 1e3)):
        ours, theirs = (
            min(timeit.repeat(partial(each.predict, rows), number=calls, repeat=5)) / calls * scale
            for each in (model, peer)
        )
        cells += [f"{ours:.0f} {unit}", f"{theirs:.0f} {unit}", f"{theirs / ours:.1f}x"]
    return cells


def main() -> None:
    tables = [smooth_rows(1000, inputs) for inputs, _ in SHAPES]
    models = [
        rbfpso.train(table[:, :-1], table[:, -1], nodes=nodes)
        for table, (_, nodes) in zip(tables, SHAPES, strict=True)
    ]
    start_up(models[-1])
    print()
    print_header("inputs x nodes", "one row", "MLP", "faster", "a million rows", "MLP", "faster")
    for model in models:
        print_row(*prediction(model))


if __name__ == "__main__":
    main()
