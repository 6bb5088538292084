"""Train each static set with the defaults, and verify both headers on all four chips.

python benchmarks/device_static_sets.py DATA_FOLDER
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from device_cost import compare_with_mlp
from tables import print_header, print_row

import rbfpso
from rbfpso.exporters import to_c, to_onnx
from rbfpso.exporters.verify import CHIPS
from rbfpso.exporters.verify.checks import Verdict
from rbfpso.exporters.verify.exports import verify_c, verify_onnx
from rbfpso.model import Floats, Model

TARGETS = {"airfoil": 1, "concrete": 1, "energy": 2, "kin8nm": 1, "power_plant": 1, "yacht": 1}


def verdicts(model: Model, x: Floats) -> list[Verdict]:
    graph, floats, integers = Verdict(), Verdict(), Verdict()
    verify_onnx(graph, model, to_onnx(model).SerializeToString(), x)
    verify_c(floats, model, to_c(model), list(CHIPS), x)
    verify_c(integers, model, to_c(model, fixed=True), list(CHIPS), x)
    return [graph, floats, integers]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    folder = parser.parse_args().data
    models, passed = {}, True
    print_header("set", "nodes", "ONNX", "float C", "integer C", "failed checks")
    for name, targets in TARGETS.items():
        table = pd.read_csv(folder / f"{name}.csv")
        x, y = table.iloc[:, :-targets], table.iloc[:, -targets:]
        models[name] = model = rbfpso.train(x, y)
        results = verdicts(model, x.to_numpy(np.float64))
        worst = [max(check.difference or 0 for check in verdict.checks) for verdict in results]
        faults = [f"{c.export}, {c.test}: {c.fault}" for v in results for c in v.checks if c.fault]
        print_row(name, model.nodes, *(f"{w:.1e}" for w in worst), "; ".join(faults) or "none")
        passed &= not faults
    print()
    compare_with_mlp(models)
    raise SystemExit(not passed)


if __name__ == "__main__":
    main()
