"""Verify a C header: its macros, and each of its calls on the host and on chips."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from rbfpso.exporters.c.names import index_macros
from rbfpso.exporters.c.text import float_literal
from rbfpso.exporters.cost import FLOAT_CHIP
from rbfpso.exporters.tolerance import SLOPE_TOLERANCE, STD_TOLERANCE, Tolerance
from rbfpso.exporters.verify.header import Header
from rbfpso.exporters.verify.rows import check_rows
from rbfpso.exporters.verify.runner import Runner
from rbfpso.exporters.verify.steps import check_score, check_steps
from rbfpso.exporters.verify.tools import MissingTool
from rbfpso.exporters.verify.trial import Encoding, Run, Trial, Values, Verdict
from rbfpso.exporters.verify.units import check_units
from rbfpso.model import FLOAT_TOLERANCE, INVALID, OK, OUT_OF_RANGE, Flags, Floats, Model
from rbfpso.model.record import fingerprint

_CHIP_DATA_ROWS = 1000  # spread over the data; the host gets every row
_PROBES = 400  # for slopes and error bars: fewer than predict's, since a row has many answers
_TINY = np.finfo(np.float32).tiny


def verify_c(
    verdict: Verdict,
    model: Model,
    text: str,
    chips: Sequence[str] = (),
    data: Floats | None = None,
    level: str = "2",
) -> None:
    """Check every call of a header, built at the optimisation `level`, on the host and `chips`."""
    header, macros = Header(text), Trial(verdict, "C header", model)
    macros.record("names and order", fault := _stale_name(model, header))
    if fault:
        return
    if "FINGERPRINT" in header.macros:  # a header from version 0.1 has none, and no ranges
        macros.record("fingerprint and ranges", _stale_range(model, header))
    for calls in _trials(verdict, model, header):
        on_host = None
        for target in dict.fromkeys(("host", *chips)):
            trial = replace(calls, label=f"{calls.label} on {target}")
            with verdict.attempt(trial.label):
                bits = _check_calls(trial, Runner(text, target, level=level, cycles=True), data)
                if target == "host":
                    on_host = bits
                elif header.fixed and on_host is not None:
                    differing = (bits != on_host).any(axis=1).sum()
                    fault = f"{differing} rows differ from the host's" if differing else None
                    trial.record("same bits as on the host", fault, len(bits))
            if target == "host" and on_host is None and verdict.checks[-1].fault:
                break  # it did not build, or it crashed, which a chip may answer by hanging


def _stale_name(model: Model, header: Header) -> str | None:
    """The first of the macros that callers rely on which is not as this model would have it."""
    names, dynamics = index_macros(model), model.dynamics
    groups = names.inputs, names.outputs, names.drivers
    numbers = {"N_INPUTS": len(model.inputs), "N_OUTPUTS": len(model.outputs)}
    numbers |= {"N_U": len(dynamics.drivers)} if dynamics else {}
    numbers |= {macro: index for group in groups for index, macro in enumerate(group)}
    numbers |= {"OK": OK, "OUT_OF_RANGE": OUT_OF_RANGE, "INVALID": INVALID}
    expected = {macro: str(number) for macro, number in numbers.items()}
    period = dynamics and dynamics.sample_period
    expected["SAMPLE_PERIOD"] = float_literal(period) if period else "undefined"
    for macro in [*names.inputs, *names.recorded] * header.declares("predict_q"):
        if not re.fullmatch(r"-?\d+", header.macros.get(f"{macro}_DECIMALS", "")):
            expected[f"{macro}_DECIMALS"] = "a whole number"
    return _unlike(header, expected)


def _stale_range(model: Model, header: Header) -> str | None:
    names, columns = index_macros(model), model.inputs + model.outputs
    expected = {"FINGERPRINT": f"0x{fingerprint(model):08X}"}
    for macro, column in zip(names.inputs + names.outputs, columns, strict=True):
        expected[f"MIN_{macro}"], expected[f"MAX_{macro}"] = map(float_literal, column.range)
    return _unlike(header, expected)


def _unlike(header: Header, expected: Mapping[str, str]) -> str | None:
    for macro, text in expected.items():
        if (found := header.macros.get(macro, "undefined")) != text:
            return f"{header.name.upper()}_{macro} is {found}; for this model it would be {text}"
    return None


def _trials(verdict: Verdict, model: Model, header: Header) -> Iterator[Trial]:
    """Of the header's float calls and, where it has them, its `_q` calls."""
    if "TABLE" in header.macros:
        label, allowed = "table C", Tolerance.of_tables(model)
    elif header.fixed:
        label, allowed = "integer C", Tolerance.of_integers(model)
    else:
        label, allowed = "float C", Tolerance.of_floats(model)
    quantised = header.fixed or "TABLE" in header.macros
    yield (trial := Trial(verdict, label, model, allowed.worst, allowed.rms, quantised=quantised))
    if header.declares("predict_q"):
        names = index_macros(model)
        inputs, outputs, drivers = (
            Encoding(10.0 ** np.array([int(header.macros[f"{macro}_DECIMALS"]) for macro in group]))
            for group in (names.inputs, names.outputs, names.drivers)
        )
        yield replace(trial, label="_q calls", inputs=inputs, outputs=outputs, drivers=drivers)


def _check_calls(trial: Trial, runner: Runner, data: Floats | None) -> Values:
    """Return the bits of the answers to what every machine is asked alike."""
    on_chip = bool(runner.target.emulator)
    try:
        runner.target.require_emulator()
    except MissingTool as error:
        flash = runner.footprint(trial.integers)[0]
        raise MissingTool(f"it builds, in {flash:,} B of flash, but {error}") from None
    if not trial.integers:
        result = runner.self_test()
        trial.record("self-test", f"it returned {result}" if result else None)
    runs = [check_rows(trial, runner.predict, data, _CHIP_DATA_ROWS if on_chip else None)]
    if trial.model.dynamics:
        runs += check_steps(trial, runner.simulate, data)
        if data is not None and not (on_chip or trial.integers):
            check_score(trial, runner.simulate, data)
    _check_budget(trial, runner)
    further = {"jacobian": _check_jacobian, "std": _check_std, "predict_unit": check_units}
    for call, check in further.items():
        if runner.header.declares(call + "_q" * trial.integers):
            check(trial, runner)
    return Run.joined(runs).y.view(np.uint32)


def _check_budget(trial: Trial, runner: Runner) -> None:
    """A budget is for the call that its chip would use, whose cost is the last to be recorded."""
    budget, chip = trial.model.budget, runner.target.name
    meant = not runner.header.fixed if chip == FLOAT_CHIP else trial.integers
    if not (budget and budget.chip == chip and meant):
        return
    use = trial.verdict.usage[-1]
    for what, spent, most in [
        ("cycles", use.worst_cycles, budget.max_cycles),
        (use.unit, use.worst_in_range, budget.max_instructions),
        ("bytes of flash", use.flash, budget.max_flash),
    ]:
        if most is None:
            continue
        fault = f"{use.call} takes {spent:,} {what}" if spent > most else None
        if fault and runner.compiler.zig:
            reason = f"with zig, {fault}; the budget is for arm-none-eabi-gcc, so install that"
            trial.verdict.not_checked.append({"export": trial.label, "reason": reason})
        else:
            trial.record(f"at most {most:,} {what}", fault)


def _check_jacobian(trial: Trial, runner: Runner) -> None:
    call = "transition_jacobian" if trial.model.states else "jacobian"
    if trial.model.states:  # that call also has their slopes
        trial = replace(trial, model=trial.model.flat, worst=float(np.max(trial.worst)))
    model, x = trial.model, trial.probes(_PROBES).astype(float)
    python, outputs = Run(*model.forward(x)), len(model.outputs)
    slopes = replace(python, y=model.jacobian(x).reshape(len(x), -1))
    body = f"return {runner.header.name}_{call}(x, y, y + {outputs});"
    run = runner.call(body, x, outputs + slopes.y.shape[1])
    values, found = (replace(run, y=part) for part in np.hsplit(run.y, [outputs]))
    names = [f"d {out} / d {name}" for out in model.output_names for name in model.input_names]
    largest = np.nanmax(np.abs(slopes.y), axis=0) + _TINY
    smooth = ~(_at_a_bound(model, x) | _at_a_corner(model, x, largest))
    trial.compare("jacobian's outputs", values, python, trial.worst)
    trial.compare("jacobian", found[smooth], slopes[smooth], SLOPE_TOLERANCE, names, largest)
    trial.count("jacobian", run[python.status == OK], run)


def _at_a_bound(model: Model, x: Floats) -> Flags:
    """[rows]: where rounding decides whether an output is held, and so whether its slopes are 0."""
    scaling, network, output = model.stages
    free = output.unscaled(network.forward(scaling.forward(x.T))).T
    bounds = np.array([column.bounds for column in model.outputs], float).T[:, None]
    near = FLOAT_TOLERANCE * model.spans_at(free) + 2.0**-23 * np.abs(free)
    return np.asarray((np.abs(free - bounds) <= near).any(axis=(0, 2)))


def _at_a_corner(model: Model, x: Floats, largest_slopes: Floats) -> Flags:
    """[rows]: where rounding decides which of a curve's two slopes at a knot is taken."""
    if not model.network.derived:
        return np.zeros(len(x), bool)
    sizes = np.abs(np.nan_to_num(x, posinf=0, neginf=0))
    units = [c.scale * c.transform.inverse_slope(sizes[:, i]) for i, c in enumerate(model.inputs)]
    nudge = FLOAT_TOLERANCE * np.column_stack(units)
    jumps = (model.jacobian(x + nudge) - model.jacobian(x - nudge)).reshape(len(x), -1)
    return np.asarray((np.abs(jumps) > SLOPE_TOLERANCE * largest_slopes).any(axis=1))


def _check_std(trial: Trial, runner: Runner) -> None:
    model, x = trial.model, trial.probes(_PROBES).astype(float)
    if model.error_bars is None:
        trial.record("std", "the header has error bars, and this model has none")
        return
    status = model.forward(x)[1]
    std = model.std(x, status)
    status[np.isnan(std).any(axis=1)] = INVALID  # it may read an input that the prediction does not
    run = runner.call(f"return {runner.header.name}_std(x, y);", x, len(model.outputs))
    trial.compare("std", run, Run(std, status), STD_TOLERANCE, scales=std + _TINY)
    trial.count("std", run[status == OK], run)
