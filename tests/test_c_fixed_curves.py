"""Integer exports of curves and angles, and what they promise: order, small readings and pins."""

from dataclasses import replace

import numpy as np
import pytest
from headers import SANITIZE, fine_decimals, probe_rows, with_own_error
from networks import CURVED_KINDS, curved_model, random_model
from scipy.interpolate import PchipInterpolator
from toolchains import require_target

from rbfpso.errors import RbfpsoError
from rbfpso.exporters import to_c
from rbfpso.exporters.c.decimals import units_of
from rbfpso.exporters.cores import integer_code
from rbfpso.exporters.integer.exam import answers
from rbfpso.exporters.integer.formats import nearest_int32
from rbfpso.exporters.program import Program
from rbfpso.exporters.verify import CHIPS, Runner, Verdict
from rbfpso.exporters.verify.c import verify_c
from rbfpso.model import IDENTITY, LOGARITHM, OK, Curve, Input, Model, Network, Output
from rbfpso.model.scaling import Pin

STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Wshadow", "-Werror"]


def routines(model, decimals, table=False):
    """Of the float call and of the `_q` call. Their reference is held to the C's bits below."""
    program = Program.of(model)
    code = integer_code(program, fixed=True, table=table, units=units_of(program, decimals))
    return [core.routine for core in code.cores]


def predict_q(model, decimals, q, table=False):
    rows = np.reshape(q, (-1, len(model.inputs))).astype(np.int64)
    return answers(model, routines(model, decimals, table)[1], rows)[:, 0]


def faults(model, header):
    require_target("host")
    verify_c(verdict := Verdict(), model, header)
    return {check.test for check in verdict.faults}


def assert_same_bits(model, count, **build):
    decimals = {name: places - 2 for name, places in fine_decimals(model).items()}
    runner = Runner(to_c(model, fixed=True, decimals=decimals), **build)
    x = probe_rows(model, count)
    x = x[np.isfinite(x).all(axis=1)]
    q = nearest_int32(x * 10.0 ** np.array([decimals[name] for name in model.input_names]))
    anything = np.random.default_rng(0).integers(-(2**31), 2**31, (count, x.shape[1]))
    given = np.vstack([x, anything * 1e25]).astype(np.float32), np.vstack([q, anything])
    for routine, rows in zip(routines(model, decimals), given, strict=True):
        np.testing.assert_array_equal(runner.predict(rows).y, answers(model, routine, rows))
    return runner.header.text


@pytest.mark.parametrize("kind", CURVED_KINDS)
def test_each_kind_gives_the_reference_and_passes_verify(kind):
    require_target("host")
    model = with_own_error(curved_model(kind), (0.003, 0.0)[CURVED_KINDS.index(kind) % 2])
    assert not faults(model, assert_same_bits(model, 200, flags=SANITIZE + STRICT))


@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize(
    ("kind", "share"), [("sine_and_cosine", 0.003), ("angle_and_input", 0.0), ("segments", 0.0)]
)
def test_every_chip_gives_the_reference(chip, kind, share):
    require_target(chip)
    assert_same_bits(with_own_error(curved_model(kind), share), 16, target=chip)


@pytest.mark.parametrize(("kind", "period"), [("encoder", 16384), ("angle_and_input", 360)])
def test_whole_turns_change_no_bit(kind, period):
    model = with_own_error(curved_model(kind), 1e-4)
    decimals = dict.fromkeys(model.input_names, 0) | {"y1": 2}
    q = np.full((period, len(model.inputs)), 20)
    q[:, 0] = np.arange(period)
    first, routine = predict_q(model, decimals, q), routines(model, decimals)[1]
    for turns in (1, -1, 2**31 // period - 1, -(2**31 // period)):
        moved = q + np.eye(q.shape[1], dtype=int)[0] * turns * period
        np.testing.assert_array_equal(answers(model, routine, moved)[:, 0], first)
    if model.outputs[0].period:
        assert 0 <= first.min() <= 3
        assert 35_996 <= first.max() < 36_000


def interpolating(x, y, log=False):
    """The model that joins these points by a monotone cubic, on a plain or a log input."""
    column, output = (
        Input.spanning("x", x[0], x[-1], LOGARITHM if log else IDENTITY),
        Output.standardising("y", y),
    )
    z = (np.log(x / column.offset) if log else x - column.offset) / column.scale
    t = (y - output.offset) / output.scale
    curve = Curve.through(0, z, t, PchipInterpolator(z, t).derivative()(z))
    network = Network.polynomial(1, ((1,),), np.array([[0.0], [1.0]]), (curve,))
    return Model((column,), (output,), network)


@pytest.mark.parametrize("seed", range(6))
def test_a_monotone_model_never_falls_by_one_unit(seed):
    """It has plateaus and cliffs, and nothing in it says that it is monotone."""
    rng, sign = np.random.default_rng(seed), (-1) ** seed
    x = np.cumsum(rng.lognormal(5, 1.2, 12)).round()
    y = sign * np.cumsum(rng.lognormal(0, 2, 12) * (rng.random(12) < 0.8))
    model = with_own_error(interpolating(x, y, log=seed % 3 == 2), (0, 1e-3, 1e-2)[seed % 3])
    for_floats, for_integers = routines(model, {"x": 0, "y": 5})
    q = np.arange(int(x[0]), int(x[-1]) + 1)[:, None]
    floats = np.linspace(x[0], x[-1], 100_000, dtype=np.float32)[:, None]
    assert (sign * np.diff(answers(model, for_integers, q)[:, 0])).min() >= 0
    assert (sign * np.diff(answers(model, for_floats, floats)[:, 0])).min() >= 0


def test_a_rising_polynomial_never_falls_where_it_is_flat():
    cube = Network.polynomial(1, ((0,), (0, 0, 0)), np.array([[0.0], [1e-3], [1.0]]))
    column, output = (
        Input.spanning("x", 0, 4095).for_degree(3),
        Output("y", (-1, 1), 0, 1, rmse=0.01),
    )
    y = predict_q(Model((column,), (output,), cube), {"x": 0, "y": 6}, np.arange(-300, 4400))
    assert np.diff(y).min() >= 0


def photometer(**accuracy):
    """A parabola over four decades, whose RMSE is five times its smallest reading."""
    column = Input.spanning("x", 140, 4100).for_degree(2)
    output = Output("y", (1, 1e4), 0, 1e4, rmse=5.0, **accuracy)
    weights = np.array([[0.27], [0.49995], [0.23005]])
    return Model((column,), (output,), Network.polynomial(1, ((0,), (0, 0)), weights))


@pytest.mark.parametrize("table", [False, True])
def test_small_readings_keep_their_accuracy_and_verify_insists(table):
    model, decimals = photometer(worst_share=0.006, least_size=1.0), {"x": 2, "y": 4}
    q = np.arange(14_000, 410_000, 7)
    expected = model.predict(q[:, None] / 100)
    assert expected.min() == pytest.approx(1, abs=0.01)
    np.testing.assert_allclose(predict_q(model, decimals, q, table) / 1e4, expected, rtol=0.003)
    assert "in range" in faults(model, to_c(photometer(), fixed=True, table=table))


@pytest.mark.parametrize("inputs", [1, 2])
def test_end_points_are_in_range_once_rounded(inputs):
    require_target("host")
    model = with_own_error(random_model(0, inputs, 2, linear=True))
    # The second input's limit lies above 0, which is what its lowest value rounds to.
    columns = Input.spanning("x1", 1.26, 9.74), Input.spanning("x2", 0.04, 5.56, LOGARITHM)
    model = replace(model, inputs=columns[:inputs])
    runner = Runner(
        to_c(
            model,
            fixed=True,
            decimals=dict.fromkeys(model.input_names, 0) | {"y1": 0} | {f"x{inputs}": 1},
        )
    )
    rows = {1: [[13], [97], [12], [98]], 2: [[1, 0], [10, 56], [0, 30], [5, -1], [5, 57], [11, 9]]}
    statuses = runner.predict(np.array(rows[inputs])).status
    assert (statuses == OK).tolist() == [True, True] + [False] * (len(statuses) - 2)


def pinned(model, *inputs):
    """As if trained with --through at these inputs, and rather noisy."""
    row = [
        c.offset if value is None else value for c, value in zip(model.inputs, inputs, strict=True)
    ]
    column = with_own_error(model).outputs[0]
    offset = column.offset - model.predict([row])[0]
    network = replace(
        model.network, bias=model.network.bias + (offset - column.offset) / column.scale
    )
    return replace(model, network=network, outputs=(replace(column, pins=(Pin(inputs, 0.0),)),))


@pytest.mark.parametrize("table", [False, True])
@pytest.mark.parametrize("kind", ["uneven", "bent_inputs"])
def test_a_pinned_zero_is_exactly_zero(kind, table):
    point = (1234, 25)[: len(curved_model(kind).inputs)]
    model = pinned(curved_model(kind), *point)
    decimals = dict.fromkeys(model.input_names, 0) | {"y1": 3}
    assert predict_q(model, decimals, point, table).tolist() == [0]
    unaware = replace(model, outputs=(replace(model.outputs[0], pins=()),))
    assert faults(model, to_c(unaware, fixed=True, table=table)) == {"pinned"}


def test_one_pinned_point_needs_no_wider_arithmetic():
    program = Program.of(pinned(curved_model("bent_inputs"), 1234, 25))
    units = units_of(program, {"x1": 0, "x2": 0, "y1": 3})
    cores = integer_code(program, fixed=True, table=False, units=units).cores
    assert [core.wide for core in cores] == [set(), set()]


def test_a_table_does_not_blur_a_very_precise_model():
    """The tolerance's floor, 1e-5 of the range, would be five times this model's own error."""
    model, q = with_own_error(curved_model("uneven"), 2e-6), np.arange(4096)
    errors = predict_q(model, {"x1": 0, "y1": 5}, q) / 1e5 - model.predict(q[:, None])
    assert np.sqrt(np.mean(errors**2)) < 0.3 * model.outputs[0].rmse


@pytest.mark.parametrize("table", [False, True])
def test_a_pin_holds_for_every_value_of_an_input_that_it_leaves_out(table):
    """y = (z₁ + 1) (1 + z₂ / 2 + z₂²), which is 0 wherever the first input is."""
    inputs = (
        Input.spanning("x1", 0, 900).for_degree(3),
        Input.spanning("x2", -40, 125).for_degree(3),
    )
    monomials = (0,), (1,), (0, 1), (1, 1), (0, 1, 1)
    network = Network.polynomial(2, monomials, np.array([[1.0, 1, 0.5, 0.5, 1, 1]]).T)
    output = Output("y", (0, 50), 0, 10, rmse=0.5, pins=(Pin((0.0, None), 0.0),))
    q = np.column_stack([np.zeros(166), np.arange(-40, 126)])
    y = predict_q(Model(inputs, (output,), network), {"x1": 0, "x2": 0, "y": 3}, q, table)
    assert not y.any()


@pytest.mark.parametrize("table", [False, True])
def test_a_relative_limit_holds_at_every_reading(table):
    model = photometer(relative=True, max_error=0.01, worst_error=0.006, least_size=1.0)
    q = np.arange(14_000, 410_000, 7)
    y = predict_q(model, {"x": 2, "y": 3}, q, table) / 1e3
    np.testing.assert_allclose(y, model.predict(q[:, None] / 100), rtol=0.004)
    with pytest.raises(RbfpsoError, match="--max-error"):
        to_c(model, fixed=True, table=table, decimals={"x": 2, "y": 2})
