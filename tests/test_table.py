"""`export --table`: one or two inputs as polynomial pieces, behind the usual calls."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from headers import SANITIZE, fine_decimals, probe_rows, with_own_error
from networks import random_model, random_plant

from rbfpso.errors import RbfpsoError
from rbfpso.exporters import to_c
from rbfpso.exporters.c.decimals import units_of
from rbfpso.exporters.integer.exam import answers
from rbfpso.exporters.integer.formats import nearest_int32
from rbfpso.exporters.program import Program
from rbfpso.exporters.table.fitting import fit_table
from rbfpso.exporters.verify import CHIPS, Runner, Verdict
from rbfpso.exporters.verify.c import verify_c
from rbfpso.model import LOGARITHM, Budget, Input, Model, Network, Output, load

STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Wshadow", "-Werror"]
COUNTS = np.arange(140, 3980)[:, None]


def varied_model(seed):
    on = np.random.default_rng(seed).random(5) < 0.45
    model = random_model(
        seed,
        inputs=1 + seed % 2,
        nodes=3,
        outputs=1 + (seed % 3 == 2),
        linear=True,
        logs=on[0],
        degree=1 + 2 * on[1],
        bell="compact" if on[2] else "gaussian",
        log_output=on[3],
        bounded=on[4],
    )
    return with_own_error(model, (1e-2, 1e-3)[seed % 4 == 0])


def promising(model, spare):
    """As if `--max-error` had left this much of each output over."""
    outputs = (replace(c, max_error=3 * spare, worst_error=2 * spare) for c in model.outputs)
    return replace(model, outputs=tuple(outputs))


def table_of(model):
    return fit_table(Program.of(model), fixed=True, units=None)[0]


def faults(model, header, chips=()):
    verify_c(verdict := Verdict(), model, header, chips)
    return [(check.export, check.test, check.fault) for check in verdict.checks if check.fault]


@pytest.fixture(scope="module")
def thermistor():
    """A simulated 10 kΩ NTC under a 10 kΩ resistor, on a 12-bit converter, to 0.05 °C."""
    celsius = 1 / (1 / 298.15 + np.log(COUNTS[:, 0] / (4096 - COUNTS[:, 0])) / 3950) - 273.15
    return load(Path(__file__).parent / "fixtures/thermistor.json"), celsius


@pytest.mark.parametrize("seed", range(8))
def test_follows_the_model_with_no_undefined_behaviour(seed):
    model = varied_model(seed)
    rows = probe_rows(model)
    integers = np.random.default_rng(seed).integers(-(2**31), 2**31, rows.shape)
    header = to_c(model, table=True, fixed=True, decimals=fine_decimals(model))
    assert not faults(model, header)
    runner = Runner(header, flags=SANITIZE + STRICT)
    np.testing.assert_array_equal(runner.predict(rows).status, model.forward(rows)[1])
    assert runner.predict(integers).status.any()


@pytest.mark.parametrize("seed", range(4))
def test_the_reference_gives_the_very_bits_of_both_calls(seed):
    model = varied_model(seed)
    program, decimals = Program.of(model), fine_decimals(model)
    units = units_of(program, decimals)
    runner = Runner(to_c(model, table=True, fixed=True, decimals=decimals))
    x = np.nan_to_num(probe_rows(model))
    q = nearest_int32(x * np.array(units.inputs, float)).astype(np.int32)
    for core, rows in zip(fit_table(program, True, units)[1], (x, q), strict=True):
        np.testing.assert_array_equal(runner.predict(rows).y, answers(model, core.routine, rows))


@pytest.mark.parametrize("seed", range(8, 12))
def test_a_float_header_keeps_all_its_calls(seed):
    model = varied_model(seed)
    header = to_c(model, table=True)
    assert "model_jacobian(" in header
    assert not faults(model, header)
    assert Runner(header, flags=SANITIZE + STRICT).self_test() == 0


def test_every_chip_gives_the_same_bits():
    model = varied_model(5)
    header = to_c(model, table=True, fixed=True, decimals=fine_decimals(model))
    assert not faults(model, header, list(CHIPS))


def test_a_thermistor_keeps_its_promise_in_half_the_instructions_of_a_search(thermistor):
    model, celsius = thermistor
    header = to_c(model, table=True, fixed=True, decimals={model.output_names[0]: 3})
    run = Runner(header, "cortex-m0").predict(COUNTS)
    assert np.abs(run.y[:, 0] / 1000 - celsius).max() <= 0.05
    assert run.cost.counts.max() <= 47
    assert run.cost.flash <= 542


@pytest.mark.parametrize("spare", [0.002, 0.02, 0.5])
def test_spends_what_max_error_leaves_and_no_more(thermistor, spare):
    model = promising(thermistor[0], spare)
    x = np.linspace(COUNTS[0], COUNTS[-1], 50_000).astype(np.float32)
    y = Runner(to_c(model, table=True)).predict(x).y
    assert spare / 3 < np.abs(y - model.forward(x)[0]).max() <= spare


@pytest.mark.parametrize("fixed", [False, True])
def test_units_too_extreme_to_scale_in_floats(fixed):
    model = with_own_error(random_model(0, 1, 3, linear=True))
    model = replace(model, inputs=(Input.spanning("x", 1e-22, 3e-22),))
    assert not faults(model, to_c(model, table=True, fixed=fixed))


def test_a_monotone_log_output_never_turns_back():
    column, none = Input.spanning("x", -900.0, 1300.0).for_degree(3), np.zeros((0, 1))
    output = Output.standardising("y", np.geomspace(0.1, 50, 9), LOGARITHM)
    output = replace(output, rmse=0.01, increasing=("x",))
    cube = Network(none, none, none, np.zeros(1), ((0, 0, 0),), np.ones((1, 1)))
    header = to_c(
        Model((column,), (output,), cube), table=True, fixed=True, decimals={"x": 1, "y": 7}
    )
    y = Runner(header).predict(np.arange(-9000, 13001)[:, None]).y
    assert np.diff(y[:, 0]).min() >= 0


@pytest.mark.parametrize("inputs", [1, 2])
def test_a_monotone_model_never_turns_back_or_leaves_its_bounds(inputs):
    """x³ is flat in the middle, where a piece's values come out of order if left alone."""
    columns = tuple(Input.spanning(f"x{i}", -900.0, 1300.0).for_degree(3) for i in range(inputs))
    names = tuple(column.name for column in columns)
    output = Output("y", (-2.0, 2.0), 0.0, 1.0, bounds=(-0.75, None), rmse=0.004, increasing=names)
    none = np.zeros((0, inputs))
    cubes = tuple((i, i, i) for i in range(inputs))
    network = Network(
        none, none, none[:, :1], np.zeros(1), monomials=cubes, coefficients=np.ones((inputs, 1))
    )
    header = to_c(
        Model(columns, (output,), network),
        table=True,
        fixed=True,
        decimals=dict.fromkeys(names, 0) | {"y": 6},
    )
    lines = [np.arange(-900, 1301, 1 + 10 * (inputs - 1))] * inputs
    x = np.stack(np.meshgrid(*lines, indexing="ij"), axis=-1)
    y = Runner(header).predict(x.reshape(-1, inputs)).y.reshape(x.shape[:-1])
    assert -750_000 <= y.min() < -749_000
    assert all(np.diff(y, axis=k).min() >= 0 for k in range(inputs))


def test_a_gentle_curve_gets_a_uniform_grid_and_a_steep_one_does_not(thermistor):
    model, none = thermistor[0], np.zeros((0, 1))
    square = Network(
        none, none, none, np.zeros(1), monomials=((0, 0),), coefficients=np.ones((1, 1))
    )
    models = replace(model, inputs=(Input.spanning("x", 0.0, 5.0),), network=square), model
    assert [table_of(model).grids[0].zone_bits > 0 for model in models] == [False, True]


def test_verify_notices_a_changed_value(thermistor):
    model = thermistor[0]
    value = table_of(model).heights[0].values[20]
    header = to_c(model, table=True, fixed=True)
    assert faults(model, header.replace(f" {value},", f" {value + 9000},"))


def test_refusals(thermistor):
    model, name = thermistor[0], thermistor[0].output_names[0]
    for unfit, options, message in [
        (random_model(0, inputs=3), {}, "one or two inputs, not 3"),
        (random_plant(0, {"u": [1], "y": [1]}), {}, "with lags"),
        (model, {"fixed": True, "decimals": {name: 1}}, "more --decimals"),
        (replace(model, budget=Budget("cortex-m0", max_flash=150)), {}, "no table"),
    ]:
        with pytest.raises(RbfpsoError, match=message):
            to_c(unfit, table=True, **options)
