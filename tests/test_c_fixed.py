"""The integer core: its choice of width, its Python reference, and the `_q` calls."""

import re
from dataclasses import replace

import numpy as np
import pytest
from headers import (
    SANITIZE,
    error,
    every_new_stage,
    every_stage,
    examples,
    fine_decimals,
    probe_rows,
    random_models,
    the_mean,
    with_network,
    with_own_error,
)
from hypothesis import given
from hypothesis import strategies as st
from networks import random_model, random_rows
from toolchains import require_target

import rbfpso
from rbfpso.errors import RbfpsoError
from rbfpso.exporters import to_c
from rbfpso.exporters.c.decimals import units_of
from rbfpso.exporters.cores import integer_code
from rbfpso.exporters.integer import reference
from rbfpso.exporters.integer.exam import answers
from rbfpso.exporters.integer.quantise import TAIL
from rbfpso.exporters.integer.widths import narrowest_core
from rbfpso.exporters.program import Program
from rbfpso.exporters.tolerance import Tolerance
from rbfpso.exporters.verify import CHIPS, Runner
from rbfpso.model import INVALID, OK, Input, Output

INT32 = np.iinfo(np.int32)


@pytest.fixture(autouse=True, scope="module")
def _compiler():
    require_target("host")


def bits(model):
    return 32 if narrowest_core(Program.of(model)).wide else 16


def routine_of(model, decimals=None):
    program = Program.of(model)
    units = decimals and units_of(program, decimals)
    return integer_code(program, fixed=True, table=False, units=units).cores[-1].routine


def assert_same_bits_as_reference(model, x, **build):
    run, (y, status) = Runner(to_c(model, fixed=True), **build).predict(x), model.forward(x)
    np.testing.assert_array_equal(run.status, status)
    finite = status != INVALID
    expected = answers(model, routine_of(model), np.nan_to_num(x[finite]))
    np.testing.assert_array_equal(run.y[finite].view(np.uint32), expected.view(np.uint32))
    assert (error(model, run.y, y) <= Tolerance.of_integers(model).worst).all()


def assert_q_agrees(model, decimals, count=200, **build):
    ins, outs = (
        10.0 ** np.array([decimals[c.name] for c in side]) for side in (model.inputs, model.outputs)
    )
    x = np.nan_to_num(probe_rows(model, count).astype(float), posinf=1e30, neginf=-1e30)
    q = np.vstack([np.rint(x * ins) + step for step in (-1, 0, 1)]).clip(INT32.min, INT32.max)
    run = Runner(to_c(model, fixed=True, decimals=decimals), **build).predict(q.astype(np.int32))
    y = model.forward(q / ins)[0]
    ends = np.array([column.range for column in model.inputs]).T * ins
    beyond = np.maximum(ends[0] - q, q - ends[1])[:, model.network.used_inputs]
    np.testing.assert_array_equal(run.status, (beyond > 0.5).any(axis=1))
    slack = Tolerance.of_integers(model).worst * model.spans_at(y) * outs + 0.5
    assert (np.abs(run.y - (y * outs).clip(INT32.min, INT32.max)) <= slack).all()
    expected = reference.run(routine_of(model, decimals), q.astype(np.int32))
    np.testing.assert_array_equal(run.y, expected)


@examples(15)
@given(random_models, st.booleans())
def test_any_bit_pattern_is_defined_and_gives_the_reference(model, noisy):
    model = with_own_error(model) if noisy else model
    noise = np.random.default_rng(0).integers(0, 2**32, (300, len(model.inputs)), np.uint32)
    noise[np.isnan(noise.view(np.float32))] = 0x7FC00000  # NumPy warns of a signalling NaN
    x = np.vstack([probe_rows(model), noise.view(np.float32)])
    assert_same_bits_as_reference(model, x, flags=SANITIZE)


@examples(12)
@given(random_models, st.booleans(), st.integers(-4, 1))
def test_any_integer_is_defined_and_agrees_with_python(model, noisy, extra):
    decimals = {name: places + extra for name, places in fine_decimals(model).items()}
    assert_q_agrees(with_own_error(model) if noisy else model, decimals, flags=SANITIZE)


def test_limits_and_outputs_beyond_int32_saturate():
    model = random_model(2, 1, 3, linear=True)
    model = replace(
        with_network(model, linear=np.array([[3.0]])),
        inputs=(Input.spanning("x", -20.0, 20.0),),
        outputs=(Output("y", (-20.0, 20.0), 0.0, 10.0),),
    )
    assert_q_agrees(model, {"x": 8, "y": 8}, flags=SANITIZE)


@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize("share", [0.01, 0.0], ids=["16-bit", "32-bit"])
def test_every_chip_gives_the_reference(chip, share):
    require_target(chip)
    model = with_own_error(every_stage(), share)
    assert bits(model) == (16 if share else 32)
    assert_same_bits_as_reference(model, probe_rows(model, 16), target=chip)


@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize("share", [0.01, 0.0], ids=["16-bit", "32-bit"])
def test_every_chip_gives_the_reference_in_integers(chip, share):
    require_target(chip)
    model = with_own_error(every_new_stage(), share)
    assert_q_agrees(model, fine_decimals(model), 8, target=chip)


def test_the_mean_reads_no_input():
    assert_q_agrees(the_mean(), fine_decimals(the_mean()))


def test_only_the_sharp_node_is_made_wide():
    model = with_own_error(random_model(3, 2, 6, linear=True, degree=3, bell="compact"), 0.003)
    widths = model.network.widths.copy()
    widths[4] = 1e-3
    model = with_network(model, widths=widths, centres=model.network.centres / 2)
    assert narrowest_core(Program.of(model)).wide == {4}
    assert_same_bits_as_reference(model, probe_rows(model), flags=SANITIZE)


@pytest.mark.parametrize("share", [3e-3, 3e-4, 1e-4])
def test_integers_add_at_most_three_percent_to_the_rmse(share):
    model = with_own_error(random_model(4, 3, 6, linear=True, degree=4, bell="compact"), share)
    x = random_rows(model, 20_000).astype(np.float32)
    y, own = model.forward(x)[0], model.outputs[0].rmse
    added = np.maximum(
        np.abs(Runner(to_c(model, fixed=True)).predict(x).y - y) - np.spacing(y.astype(np.float32)),
        0,
    )
    assert np.sqrt(own**2 + np.mean(added**2)) <= 1.03 * own


@pytest.mark.parametrize("step", [0.3, 1.0, 3.0, 10.0])
def test_a_q_call_adds_at_most_three_percent_to_the_error_with_its_rounding(step):
    """The output's unit is `step` times the model's RMSE, which 16 bits cannot quite keep."""
    model = random_model(4, 3, 6, linear=True, degree=4, bell="compact")
    model = replace(
        model, outputs=(Output("y", (0.0, 200 / step), 0.0, 60 / step, rmse=0.01 / step),)
    )
    decimals = fine_decimals(model) | {"y": 2}
    tens = 10.0 ** np.array([decimals[name] for name in model.input_names])
    q = np.rint(random_rows(model, 20_000) * tens).astype(np.int64)
    errors = reference.run(routine_of(model, decimals), q) / 100 - model.forward(q / tens)[0]
    own = model.outputs[0].rmse ** 2
    assert np.sqrt(own + np.mean(errors**2)) <= 1.03 * np.sqrt(own + 0.01**2 / 12)


def test_outputs_keep_their_bounds_and_a_log_output_its_relative_accuracy():
    model = every_new_stage()
    x = np.nan_to_num(probe_rows(model))
    y, expected = Runner(to_c(model, fixed=True)).predict(x).y, model.forward(x)[0]
    low, high = np.array([column.bounds for column in model.outputs]).T
    assert ((y >= low) & (y <= high)).all()
    assert (y[:, 1] == high[1]).any() or (y[:, 1] == low[1]).any()
    np.testing.assert_allclose(y[:, 0], expected[:, 0], rtol=0.01)


def test_a_log_output_under_half_a_unit_rounds_to_zero():
    model = random_model(0, 1, 0, linear=True, log_output=True)
    model = with_network(model, linear=np.array([[3.0]]))
    assert_q_agrees(model, fine_decimals(model) | {"y1": -3})


def test_small_nodes_beside_a_large_polynomial_stay_narrow():
    model = random_model(1, 1, 5, linear=True, degree=7, bell="compact")
    network = model.network
    model = with_network(model, weights=network.weights / 20, coefficients=network.coefficients * 9)
    model = with_own_error(model, 1e-4)
    assert narrowest_core(Program.of(model)).wide == {TAIL}
    assert_same_bits_as_reference(model, probe_rows(model), flags=SANITIZE)


def with_spare_error(spare):
    model = random_model(4, 1, 5, linear=True, bell="compact")
    promise = {"rmse": 0.5, "worst_error": 1.0, "max_error": 1.0 + spare}
    output = replace(Output.standardising("y", np.linspace(-40, 125, 50)), **promise)
    return replace(model, inputs=(Input.spanning("x", 0.0, 4095.0),), outputs=(output,))


@pytest.mark.parametrize("spare", [0.1, 0.002])
def test_an_export_spends_only_what_the_maximum_error_leaves(spare):
    model, q = with_spare_error(spare), np.arange(4096, dtype=np.int32)[:, None]
    run = Runner(to_c(model, fixed=True, decimals={"x": 0, "y": 3})).predict(q)
    assert (run.status == OK).all()
    assert np.abs(run.y / 1000 - model.forward(q.astype(float))[0]).max() <= spare
    assert bits(model) == (16 if spare > 0.05 else 32)


def test_decimals_that_would_break_a_promise_are_refused():
    with pytest.raises(RbfpsoError, match="at least 2 decimals"):
        to_c(with_spare_error(0.02), fixed=True, decimals={"x": 0, "y": 1})


@pytest.mark.parametrize("share", [0.01, 0.0], ids=["16-bit", "32-bit"])
def test_narrow_nodes_and_far_centres(share):
    model = random_model(3, 3, 4, pruned=True)
    centres, widths = model.network.centres.copy(), model.network.widths.copy()
    centres[0], widths[0] = [30.0, -2.2, 0.0], [25.0, 0.4, np.inf]
    centres[1], widths[1] = [0.3, 0.0, 1e6], [0.05, np.inf, 1.0]
    centres[2], widths[2] = [0.3, 0.0, 0.0], [0.05, np.inf, np.inf]
    model = with_own_error(with_network(model, centres=centres, widths=widths), share)
    assert_same_bits_as_reference(model, probe_rows(model), flags=SANITIZE)


def test_a_fine_calibration_stays_fine():
    model = with_own_error(every_stage(), 1e-4)
    x = random_rows(model, 2000).astype(np.float32)
    shares = error(model, Runner(to_c(model, fixed=True)).predict(x).y, model.forward(x)[0])
    assert np.sqrt(np.mean(shares**2)) < 1e-5


def test_the_header_states_the_error_that_a_run_shows():
    model = with_own_error(every_stage())
    header, x = to_c(model, fixed=True), probe_rows(model, 2000)
    stated = np.array(re.findall(r"(\S+) at worst", header), float)
    seen = error(model, Runner(header).predict(x).y, model.forward(x)[0]).max(axis=0)
    np.testing.assert_allclose(seen, stated, rtol=0.3)


def test_a_model_that_no_width_can_follow_is_refused_with_the_figures():
    model = random_model(0, 1, 1)
    spike = with_network(model, centres=np.zeros((1, 1)), widths=np.full((1, 1), 1e-9))
    spike = replace(spike, inputs=(Input.spanning("x", -1.0, 1.0),))
    with pytest.raises(RbfpsoError, match=r"even 32-bit integers cannot follow 'y1'.* at worst"):
        to_c(spike, fixed=True)


@pytest.fixture(scope="module")
def adc_model():
    counts = np.arange(0.0, 4096, 64)
    x = np.column_stack([counts, np.resize([-40.0, 20.5, 125.0], len(counts))])
    return rbfpso.train(x, np.sin(x[:, 0] / 1000) + x[:, 1] / 100, method="ols", nodes=3)


def test_whole_columns_need_no_decimals_and_others_do(adc_model):
    counts, temperature = adc_model.input_names
    target = adc_model.output_names[0]
    header = to_c(adc_model, fixed=True, decimals={temperature.upper(): 1, target: 3})
    assert re.findall(r"_DECIMALS (\d)", header) == ["0", "1", "3"]
    with pytest.raises(RbfpsoError, match=f"fractions: '{temperature}';"):
        to_c(adc_model, fixed=True, decimals={counts: 0, target: 3})


@pytest.mark.parametrize(
    ("places", "complaint"),
    [
        (9, "does not fit an int32_t with 9 decimals; give it at most 7"),
        (99, "-20 to 20"),
        (1.5, "whole"),
    ],
)
def test_bad_decimals_are_refused(adc_model, places, complaint):
    decimals = {adc_model.input_names[1]: places, adc_model.output_names[0]: 3}
    with pytest.raises(RbfpsoError, match=complaint):
        to_c(adc_model, fixed=True, decimals=decimals)
