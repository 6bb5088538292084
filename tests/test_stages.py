"""Each stage's value, slopes and bounds, against the equations written out."""

import numpy as np
import pytest
from networks import CURVED_KINDS, curved_model, mixed_model, random_model, random_rows
from scipy.interpolate import CubicHermiteSpline

from rbfpso.model import LOGARITHM


def by_the_equations(model, x):
    z = []
    for column, value in zip(model.inputs, x, strict=True):
        value = np.clip(value, *column.limits)
        z.append(
            np.log(value / column.offset)
            if column.transform == LOGARITHM
            else value - column.offset
        )
    z, network = np.array(z) / [column.scale for column in model.inputs], model.network
    squares = (((network.feature_map @ z - network.centres) / network.widths) ** 2).sum(axis=1)
    bells = (
        np.exp(-squares / 2) if network.bell == "gaussian" else np.maximum(1 - squares / 8, 0) ** 4
    )
    tail = np.array([z[list(monomial)].prod() for monomial in network.monomials])
    t = network.bias + bells @ network.weights + tail @ network.coefficients
    return [
        np.clip(
            c.offset * np.exp(c.scale * v) if c.transform == LOGARITHM else c.offset + c.scale * v,
            *c.bounds,
        )
        for c, v in zip(model.outputs, t, strict=True)
    ]


@pytest.mark.parametrize("seed", range(32))
def test_predictions_and_statuses_follow_the_equations(seed):
    model = mixed_model(seed)
    x = random_rows(model, 5000)
    x[-5:-1, 1], x[-1] = [1e38, -1e38, np.nan, np.inf], 0
    y, status = model.forward(x)

    low, high = np.array([column.range for column in model.inputs]).T
    used = model.network.used_inputs
    invalid = ~np.isfinite(x[:, used]).all(axis=1)
    outside = ((x < low) | (x > high))[:, used].any(axis=1)
    np.testing.assert_array_equal(status, np.where(invalid, 2, outside))
    assert np.isnan(y[invalid]).all()
    rows = [row for row in range(-20, 20) if not invalid[row]]
    expected = np.array([by_the_equations(model, np.nan_to_num(x[row])) for row in rows])
    np.testing.assert_allclose((y[rows] - expected) / model.spans_at(expected), 0, atol=1e-10)


def any_model(case):
    return mixed_model(case) if isinstance(case, int) else curved_model(case)


def test_a_curve_is_the_hermite_spline_of_its_knots_and_runs_straight_past_them():
    (curve,) = curved_model("uneven").network.derived
    slopes = [start for start, _ in curve.slopes] + [curve.slopes[-1][1]]
    v = np.linspace(-1, 1, 501)
    spline = CubicHermiteSpline(curve.knots, curve.values, slopes)
    np.testing.assert_allclose(curve.at(v), spline(v), atol=1e-14)
    straight = [curve.values[0] - slopes[0], curve.values[-1] + 2 * slopes[-1]]
    np.testing.assert_allclose(curve.at(np.array([-2.0, 3.0])), straight)


def test_an_angle_is_wrapped_before_its_range_is_checked():
    model = curved_model("arc")  # trained from 300 through 0 to 90 degrees
    y, status = model.predict([10, 370, -350, 310, 180, np.inf], return_status=True)
    assert status.tolist() == [0, 0, 0, 0, 1, 2]
    np.testing.assert_allclose(y[1:3], y[0])


@pytest.mark.parametrize("case", [*range(32), *CURVED_KINDS])
def test_slopes_match_finite_differences(case):
    model = any_model(case)
    x = random_rows(model, 50)
    if not model.inputs[0].period:
        x[0, 0] = 1e30  # past a limit, where the slope is zero
    slopes = model.jacobian(x)
    for i, column in enumerate(model.inputs):
        size = 1e-6 * (
            x[:, i : i + 1] if column.transform == LOGARITHM else np.full((50, 1), column.scale)
        )
        step = size * np.eye(len(model.inputs))[i]
        change = (model.forward(x + step)[0] - model.forward(x - step)[0]) / 2
        scale = 1e-6 * model.spans_at(model.forward(x)[0])
        np.testing.assert_allclose(slopes[:, :, i] * size / scale, change / scale, atol=1e-4)


@pytest.mark.parametrize("case", [*range(32), *CURVED_KINDS])
def test_the_bounds_of_each_stage_hold_its_values(case):
    model = any_model(case)
    values = random_rows(model, 500).T
    low, high = values.min(axis=1), values.max(axis=1)
    for stage in model.stages:
        values, (low, high) = stage.forward(values), stage.bounds(low, high)
        assert (low <= values.min(axis=1)).all()
        assert (values.max(axis=1) <= high).all()


def test_rows_shared_among_threads_come_back_in_order():
    model = random_model(0, inputs=2, nodes=2)
    x = random_rows(model, 250_000)
    x[-1] = np.nan
    y, status = model.forward(x)
    np.testing.assert_allclose(y[9::1000], model.forward(x[9::1000])[0], rtol=1e-12)
    assert np.flatnonzero(status).tolist() == [len(x) - 1]
