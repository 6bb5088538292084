"""What a call costs on emulated chips, beside a plain expf loop, emlearn and m2cgen.

python benchmarks/device_cost.py                  2x15, 4x6 and 8x12 networks on three chips
python benchmarks/device_cost.py MODEL.json...    those models against emlearn's tanh MLP
"""

import argparse
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from device_models import SHAPES, dense_model, sample_rows
from device_peers import INCLUDES, ROWS, Peer, emlearn_mlp, expf_loop, m2cgen_svr
from tables import print_header, print_row

import rbfpso
from rbfpso.exporters import to_c
from rbfpso.exporters.verify import Cost, Runner
from rbfpso.model import Model

CHIPS = ("cortex-m4f", "cortex-m0", "avr")
DECIMALS = 2
FLAGS = ("-std=gnu11", INCLUDES)  # as in most firmware builds, the compiler may fuse a*b+c
PEERS: dict[str, Callable[[Model], Peer]] = {
    "plain `expf` loop": expf_loop,
    "emlearn, tanh MLP": partial(emlearn_mlp, activation="tanh"),
    "emlearn, relu MLP": partial(emlearn_mlp, activation="relu"),
    "m2cgen, RBF SVR": m2cgen_svr,
}


def our_cost(model: Model, chip: str, fixed: bool = False, integers: bool = False) -> Cost:
    x = sample_rows(model, ROWS)[0]
    x = x.astype(np.int32 if integers else np.float32)
    decimals = dict.fromkeys(model.input_names, 0) | {"y": DECIMALS} if integers else None
    run = Runner(to_c(model, fixed=fixed, decimals=decimals), chip, flags=FLAGS).predict(x)
    y = run.y / 10**DECIMALS if integers else run.y
    assert (np.abs(y - model.forward(x.astype(float))[0]) / model.spans).max() < 2e-3
    assert run.cost
    return run.cost


def peer_cost(model: Model, chip: str, peer: Peer) -> Cost:
    run = Runner(peer.header, chip, flags=FLAGS).predict(sample_rows(model, ROWS)[1])
    assert np.abs(run.y - peer.expected).max() < 1e-3
    assert run.cost
    return run.cost


def compare_shapes(chips: Sequence[str]) -> None:
    models = [dense_model(*shape) for shape in SHAPES]
    peers = {name: [make(model) for model in models] for name, make in PEERS.items()}
    print_header("chip", "code", "mean count", "times fewer than the loop", "flash, B", "RAM, B")
    for chip in chips:
        costs = {
            "**rbfpso, float**": [our_cost(model, chip) for model in models],
            "**rbfpso, `--fixed`**": [our_cost(model, chip, True) for model in models],
            "**rbfpso, `_predict_q`**": [our_cost(model, chip, True, True) for model in models],
        }
        for name, made in peers.items():
            costs[name] = [peer_cost(m, chip, p) for m, p in zip(models, made, strict=True)]
        loop = np.array([cost.counts.mean() for cost in costs["plain `expf` loop"]])
        for name, row in costs.items():
            means = np.array([cost.counts.mean() for cost in row])
            print_row(
                f"{chip}, {row[0].unit}",
                name,
                " / ".join(f"{mean:.0f}" for mean in means),
                " / ".join(f"{ratio:.2f}" for ratio in loop / means),
                " / ".join(str(cost.flash) for cost in row),
                " / ".join(str(cost.ram) for cost in row),
            )


def compare_with_mlp(models: Mapping[str, Model]) -> None:
    """On the Cortex-M4F."""
    print_header("model", "parameters", "instructions", "tanh MLP", "ratio", "flash, B", "tanh MLP")
    for name, model in models.items():
        ours = our_cost(model, "cortex-m4f")
        mlp = peer_cost(model, "cortex-m4f", emlearn_mlp(model, "tanh"))
        a, b = ours.counts.mean(), mlp.counts.mean()
        counts = f"{a:.0f}", f"{b:.0f}", f"{a / b:.2f}"
        print_row(name, model.parameters, *counts, ours.flash, mlp.flash)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--chip", action="append", choices=CHIPS)
    arguments = parser.parse_args()
    if arguments.models:
        compare_with_mlp({path.stem: rbfpso.load(path) for path in arguments.models})
    else:
        compare_shapes(arguments.chip or CHIPS)


if __name__ == "__main__":
    main()
