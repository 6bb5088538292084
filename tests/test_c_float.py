"""The float header, compiled and run beside Python."""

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
    two_output_plant,
    with_network,
)
from hypothesis import given
from networks import CURVED_KINDS, curved_model, mixed_model, random_model, random_rows
from toolchains import require_target, require_tools

from rbfpso.errors import RbfpsoError
from rbfpso.exporters import to_c
from rbfpso.exporters.tolerance import SLOPE_TOLERANCE, STD_TOLERANCE, Tolerance
from rbfpso.exporters.verify import Runner
from rbfpso.model import FLOAT_TOLERANCE, INVALID, LOGARITHM, MAX_CONDITION, OK, Input, Output


@pytest.fixture(autouse=True, scope="module")
def _compiler():
    require_target("host")


def assert_agrees(model, **build):
    x = probe_rows(model)
    run, (y, status) = Runner(to_c(model), **build).predict(x), model.forward(x)
    np.testing.assert_array_equal(run.status, status)
    assert error(model, run.y, y).max() <= FLOAT_TOLERANCE


@examples(15)
@given(random_models)
def test_random_networks_and_units_agree_with_python(model):
    assert_agrees(model, flags=SANITIZE)


def test_the_address_sanitizer_finds_nothing():
    assert_agrees(every_stage(), flags=["-fsanitize=address"])


@pytest.mark.parametrize(
    ("target", "compiler"), [("host", "gcc"), ("host", "clang"), ("cortex-m4f", None)]
)
def test_fast_math_keeps_the_status_and_a_large_offset(target, compiler):
    require_tools(compiler) if compiler else require_target(target)
    model = random_model(3, 2, 6, pruned=True, linear=True)
    inputs = (Input.spanning("p", 101275.0, 101375.0), Input.spanning("f", 1e6, 1.001e6, LOGARITHM))
    model = replace(model, inputs=inputs, outputs=(Output("y", (-1.0, 1.0), 0.0, 0.5),))
    assert_agrees(model, target=target, flags=["-ffast-math"], compiler=compiler)


@pytest.mark.parametrize(
    ("target", "flags"),
    [("cortex-m4f", []), ("cortex-m4f", ["-O0"]), ("host", ["-ffast-math", "-DMODEL_PORTABLE"])],
    ids=str,
)
def test_the_new_stages_agree_in_every_build(target, flags):
    require_target(target)
    assert_agrees(every_new_stage(), target=target, flags=flags)


def test_the_mean_reads_no_input():
    assert_agrees(the_mean())


def test_a_monomial_of_extreme_units_does_not_overflow():
    model = random_model(1, 2, 0, linear=True, degree=7)
    ranges = (0.0, 1.6e7), (1e-9, 5e-9)
    inputs = (Input.spanning(f"x{k}", *ends).for_degree(7) for k, ends in enumerate(ranges))
    assert_agrees(replace(model, inputs=tuple(inputs)))


def jacobian(model, x, target="host"):
    outputs = len(model.outputs)
    body = f"return model_jacobian(x, y, &y[{outputs}]);"
    return Runner(to_c(model), target).call(body, x, outputs * (1 + len(model.inputs)))


@pytest.mark.parametrize(
    "model", [*map(mixed_model, range(6)), every_new_stage(), two_output_plant()]
)
def test_slopes_agree_with_python(model):
    x = probe_rows(model, 100)
    run, (y, status), expected = jacobian(model, x), model.forward(x), model.jacobian(x)
    values, slopes = np.hsplit(run.y, [len(model.outputs)])
    np.testing.assert_array_equal(run.status, status)
    assert error(model, values, y).max() <= FLOAT_TOLERANCE
    slopes, finite = slopes.reshape(expected.shape), status != INVALID
    assert np.isnan(slopes[~finite]).all()
    largest = np.abs(expected[finite]).max(axis=0)
    assert (np.abs(slopes - expected)[finite] <= SLOPE_TOLERANCE * largest).all()


@pytest.mark.parametrize(
    "model",
    [random_model(1, 8, 12), random_model(1, 5, 8, pruned=True, degree=4, bell="compact"),
     random_model(1, 3, 0, linear=True, degree=7)],
)  # fmt: skip
def test_slopes_cost_at_most_two_and_a_half_predictions(model):
    require_target("cortex-m4f")
    x = random_rows(model, 8).astype(np.float32)
    alone = Runner(to_c(model), "cortex-m4f").predict(x).cost.counts.max()
    assert jacobian(model, x, "cortex-m4f").cost.counts.max() <= 2.5 * alone


def test_error_bars_agree_with_python_and_cost_no_flash_unless_called():
    model = every_new_stage()
    x = probe_rows(model, 100)
    run = Runner(to_c(model), flags=SANITIZE).call("return model_std(x, y);", x, 2)
    status = model.forward(x)[1]
    np.testing.assert_array_equal(run.status, status)
    np.testing.assert_allclose(run.y, model.std(x, status), rtol=STD_TOLERANCE)
    require_target("cortex-m4f")
    both = (model, replace(model, error_bars=None))
    assert len({Runner(to_c(m), "cortex-m4f").footprint() for m in both}) == 1


def hardest(kind):
    """Networks whose rounding errors come nearest to what their condition allows."""
    model = random_model(4, 2, 64 if kind == "many of one sign" else 12, linear=kind == "steep")
    model = replace(model, outputs=(Output("y", (-1.0, 1.0), 0.0, 0.5),))
    widths, weights = model.network.widths, model.network.weights
    changes = {
        "narrow": {"widths": widths * [0.01, 1]},
        "cancelling": {"widths": widths * 8, "weights": weights - weights.mean()},
        "many of one sign": {
            "widths": widths * 8,
            "weights": abs(weights),
            "bias": -abs(weights).sum(0),
        },
        "far centres": {"centres": model.network.centres * 20, "widths": widths * 20},
        "steep": {"weights": weights / 100},
    }
    return with_network(model, **changes[kind])


def at_condition(model, condition):
    output = model.outputs[0]
    return replace(
        model, outputs=(replace(output, scale=output.scale * condition / model.condition),)
    )


@pytest.mark.parametrize(
    "kind", ["narrow", "cancelling", "many of one sign", "far centres", "steep"]
)
def test_the_tolerance_holds_at_the_limit_of_conditioning(kind):
    assert_agrees(at_condition(hardest(kind), 0.999 * MAX_CONDITION))


def test_a_model_past_the_limit_is_refused():
    with pytest.raises(RbfpsoError, match="ill-conditioned"):
        to_c(at_condition(hardest("cancelling"), 1.01 * MAX_CONDITION))


@pytest.mark.parametrize(
    ("column", "complaint"),
    [
        (Input.spanning("x", 1e-42, 1.0, LOGARITHM), "too near zero"),
        (Input.spanning("x", 1e-38, 1.1e-38), "too large for float32"),
    ],
)
def test_units_that_float32_cannot_hold_are_refused(column, complaint):
    with pytest.raises(RbfpsoError, match=complaint):
        to_c(replace(random_model(0, 1, 3), inputs=(column,)))


def test_a_table_with_padding_runs_beside_written_nodes():
    model = random_model(5, 20, 15, pruned=True)
    header = to_c(model)
    assert "r2s[" in header
    assert "0.0f, 0.0f" in header.split("nodes[")[1].split("};")[0]
    assert_agrees(model)


def test_an_unused_input_keeps_its_slot_and_is_never_read():
    model = random_model(6, 3, 4)
    model = with_network(model, widths=model.network.widths * [1, np.inf, 1])
    header, x = to_c(model), random_rows(model, 20).astype(np.float32)
    assert "#define MODEL_IN_X2 1\n" in header
    assert "[MODEL_IN_X2]" not in header
    y = model.forward(x)[0]
    x[:, 1] = np.nan
    run = Runner(header).predict(x)
    assert (run.status == OK).all()
    assert error(model, run.y, y).max() <= FLOAT_TOLERANCE


def test_limits_that_equal_their_inputs_places_are_not_taken_for_them():
    model = random_model(6, 4, 4)
    model = with_network(model, widths=model.network.widths * [1, 1, np.inf, 1])
    inputs = (
        Input(f"x{k}", (k + 1.0, k + 3.0), (k + 0.0, k + 4.0), k + 2.0, 1.0) for k in range(4)
    )
    assert_agrees(replace(model, inputs=tuple(inputs)))


def test_pruning_saves_instructions():
    require_target("cortex-m4f")
    dense = random_model(7, 8, 12)
    kept = np.random.default_rng(0).random((12, 8)) < 0.6
    pruned = with_network(dense, widths=np.where(kept, dense.network.widths, np.inf))
    x = random_rows(dense, 8)
    before, after = (Runner(to_c(m), "cortex-m4f").predict(x).cost for m in (dense, pruned))
    assert after.counts.mean() < before.counts.mean() - 3 * (~kept).sum()


@pytest.mark.parametrize("fixed", [False, True])
def test_the_self_test_passes_until_a_constant_is_wrong(fixed):
    model = every_stage()
    header = to_c(model, fixed=fixed)
    other = to_c(with_network(model, weights=model.network.weights * 1.001), fixed=fixed)
    start = "static inline int model_self_test(void)\n"
    assert Runner(header).self_test() == 0
    assert Runner(other[: other.index(start)] + header[header.index(start) :]).self_test() != 0


@pytest.mark.parametrize("call", ["jacobian", "std", "predict_q", "step", "step_q"])
def test_the_self_test_fails_if_any_call_has_a_wrong_scale(call):
    model = two_output_plant() if "step" in call else every_new_stage()
    options = {"fixed": True, "decimals": fine_decimals(model)} if call.endswith("_q") else {}
    header = to_c(model, **options)
    result = {"jacobian": "dy", "std": "std"}.get(call, "y")
    definition = rf"(int model_{call}\([^;{{]*\{{.*?)(    return status;\n}})"
    wrong = re.sub(
        definition, rf"\1{result}[0] += {result}[0] / 20;\2", header, count=1, flags=re.S
    )
    assert Runner(header).self_test() == 0
    assert Runner(wrong).self_test() != 0


@pytest.mark.parametrize("fixed", [False, True])
def test_tables_stay_in_flash_on_avr(fixed):
    require_target("avr")
    model = random_model(8, 3, 5)
    x = probe_rows(model, 16)
    run, (y, status) = Runner(to_c(model, fixed=fixed), "avr").predict(x), model.forward(x)
    np.testing.assert_array_equal(run.status, status)
    tolerance = Tolerance.of_integers(model) if fixed else Tolerance.of_floats(model)
    assert (error(model, run.y, y) <= tolerance.worst).all()
    assert run.cost.ram == 0


@pytest.mark.parametrize("kind", CURVED_KINDS)
def test_curves_phases_and_angles_agree_with_python_in_every_call(kind):
    model = curved_model(kind)
    x = probe_rows(model)
    for slot, column in enumerate(model.inputs):
        if column.period:  # further out, a float has no phase left
            x = x[~(np.abs(x[:, slot]) > 1000 * column.period) | np.isinf(x[:, slot])]
    runner, (y, status) = Runner(to_c(model), flags=SANITIZE), model.forward(x)
    run = runner.predict(x)
    np.testing.assert_array_equal(run.status, status)
    assert error(model, y + model.errors(run.y, y), y).max() <= FLOAT_TOLERANCE
    if model.outputs[0].period:
        low, high = model.outputs[0].range
        assert ((low <= run.y) & (run.y < high))[status != INVALID].all()
    assert runner.self_test() == 0

    x = random_rows(model, 200).astype(np.float32)
    expected = model.jacobian(x)[:, 0]
    slopes = jacobian(model, x).y[:, 1:]
    assert (np.abs(slopes - expected) <= SLOPE_TOLERANCE * np.abs(expected).max(axis=0)).all()


@pytest.mark.parametrize("order", [1, -1])
def test_an_angle_beside_another_input_is_in_range_once_it_is_wrapped(order):
    inputs = (Input.spanning("speed", 10.0, 20.0), Input.angle("heading", 360, 0, 360))[::order]
    model = replace(random_model(0, 2, 3), inputs=inputs)
    x = np.array([[15.0, 400.0], [15.0, -30.0], [25.0, 400.0], [25.0, 30.0]])[:, ::order]
    assert Runner(to_c(model)).predict(x).status.tolist() == [0, 0, 1, 1]
