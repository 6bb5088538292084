"""Verify an FMU: FMPy validates it and runs it, and its answers are compared with Python's.

The library in an FMU is native code, so it runs in a process of its own, in `fmu_runner.py`.
"""

import json
import sys
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from rbfpso.exporters.fmu_description import Variables, feeds_through, guid, sample_period
from rbfpso.exporters.verify.rows import check_rows
from rbfpso.exporters.verify.tools import MissingTool, run_tool, scratch_folder
from rbfpso.exporters.verify.trial import Run, Trial, Values, Verdict
from rbfpso.model import FLOAT_TOLERANCE, OK, OUT_OF_RANGE, Floats, Model, State

_SAMPLES = 100  # of a free run
_HELD_SAMPLES = 5  # that each level of a made-up input lasts
_NUDGE = 1e-6  # of each weight: about ten roundings to float32
_MOST_STRAY = 0.02  # of the range: a chaotic run is compared until it may have strayed this far
_MOST_ROWS = 20_000  # of the user's: each takes several calls through ctypes


def verify(verdict: Verdict, model: Model, archive: bytes | None, data: Floats | None) -> None:
    """Check the bytes of a .fmu file. A fresh one would only hold the C that is checked anyway."""
    if archive is None:
        return
    with verdict.attempt("FMU"), scratch_folder() as folder:
        if find_spec("fmpy") is None:
            raise MissingTool("running an FMU takes FMPy: pip install fmpy")
        (folder / "model.fmu").write_bytes(archive)
        trial, found = Trial(verdict, "FMU", model), _in_fmpy(folder, "inspect")
        trial.record("valid for FMPy", next(iter(found["problems"]), None))
        foreign = found["guid"] != guid(model)
        trial.record("made from this model", "it was made from another model" if foreign else None)
        if foreign or found["problems"]:
            return
        if model.dynamics:
            _check_free_runs(trial, folder, data)
        else:
            check_rows(trial, partial(_run, folder, model), data, _MOST_ROWS)


def _in_fmpy(folder: Path, job: str, **request: object) -> dict[str, Any]:
    (folder / "request.json").write_text(json.dumps(request))
    run_tool([sys.executable, "-P", str(Path(__file__).with_name("fmu_runner.py")), job], folder)
    return json.loads((folder / "answer.json").read_text())


def _run(folder: Path, model: Model, x: Values) -> Run:
    """One step for each row, from a new instance."""
    names = Variables.of(model)
    answer = _in_fmpy(
        folder,
        "run",
        inputs=names.inputs,
        outputs=names.outputs,
        status=names.status,
        rows=x.tolist(),
        step=sample_period(model),
        read_after_step=feeds_through(model),
    )
    return Run(np.array(answer["y"], np.float32), np.array(answer["status"], np.int32))


def _check_free_runs(trial: Trial, folder: Path, data: Floats | None) -> None:
    """Each sample may add a float's error, and so much more as the plant magnifies a nudge."""
    model, rng = trial.model, np.random.default_rng(0)
    ranges = State(model).ranges
    low, high = np.reshape([ranges.get(name, (0, 1)) for name in model.given_names], (-1, 2)).T
    levels = rng.uniform(low, high, (_SAMPLES // _HELD_SAMPLES, len(low)))
    runs = {"free run": levels.repeat(_HELD_SAMPLES, axis=0)}
    if data is not None:
        runs["free run on data"] = data[:_SAMPLES, : len(low)]

    weights = model.network.output_weights
    nudges = _NUDGE * rng.choice([-1, 1], weights.shape)
    nudged = replace(model, network=model.network.with_output_weights(weights * (1 + nudges)))
    not_given = np.full(len(model.outputs), np.nan)

    for kind, exact in runs.items():
        u = exact.astype(np.float32).astype(float)
        first = np.append(u[0], not_given)
        run = _run(folder, model, u)
        python, other = (Run(*State(each, first).advance(u)) for each in (model, nudged))
        strayed = np.nan_to_num(np.abs(other.y - python.y) / model.spans_at(python.y))
        tolerance = np.maximum.accumulate(strayed) * FLOAT_TOLERANCE / _NUDGE
        tolerance += FLOAT_TOLERANCE * np.arange(1, len(u) + 1)[:, None]
        kept = (tolerance <= _MOST_STRAY).all(axis=1) | (np.arange(len(u)) == 0)
        # A value that is fed back may fall just inside its range in one, and outside in the other.
        answered = np.isin([python.status, run.status], (OK, OUT_OF_RANGE)).all(axis=0)
        run = Run(run.y, np.where(answered, python.status, run.status))
        trial.compare(kind, run[kept], python[kept], tolerance[kept])
