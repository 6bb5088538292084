"""Every transform keeps the contract of model/transforms.py, in Python and in each back end."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from networks import random_model, random_plant

import rbfpso
from rbfpso import RbfpsoError
from rbfpso.exporters import float_transforms, to_c, to_formula
from rbfpso.exporters.cost import estimate, estimates
from rbfpso.exporters.onnx import transforms as onnx_transforms
from rbfpso.exporters.onnx.builder import Affine
from rbfpso.exporters.routine import Op
from rbfpso.exporters.verify import Verdict, onnx
from rbfpso.exporters.verify.c import verify_c
from rbfpso.fit import training_set
from rbfpso.methods import transform_choice
from rbfpso.model import TRANSFORMS, Input, Output, Transform, file, record

OPERATIONS = {"+": np.add, "*": np.multiply, "/": np.divide, "^": np.power}
OPERATIONS |= {"min": np.minimum, "max": np.maximum, "ln": np.log, "exp": np.exp}


def computed(name, *operands):
    return OPERATIONS[name](*operands)


@pytest.mark.parametrize("transform", TRANSFORMS, ids=repr)
def test_the_parts_of_a_transform_agree(transform):
    x, offset, step = np.geomspace(0.1, 900, 9), 7.0, 1e-6
    u = transform.forward(x, offset)
    assert (np.diff(u) > 0).all()
    assert transform.forward(offset, offset) == 0
    assert transform.admits(transform.origin)
    np.testing.assert_allclose(transform.inverse(u, offset), x)
    rise = transform.inverse(u + step, offset) - transform.inverse(u - step, offset)
    np.testing.assert_allclose(transform.inverse_slope(x), rise / (2 * step), rtol=1e-5)
    np.testing.assert_allclose(transform.forward_equation(computed, x, offset), u)
    np.testing.assert_allclose(transform.inverse_equation(computed, u, offset), x)
    assert np.isfinite(transform.inverse(np.array([-1e9, 1e9]), offset)).all()
    assert pickle.loads(pickle.dumps(transform)) == transform


@pytest.mark.parametrize("transform", TRANSFORMS[1:], ids=repr)
def test_every_back_end_has_the_transform(transform):
    output = Output.standardising("y", np.geomspace(2, 90, 9), transform)
    model = random_model(0, 1, 2)
    model = replace(model, inputs=(Input.spanning("x", 2.0, 90.0, transform),), outputs=(output,))
    verify_c(verdict := Verdict(), model, to_c(model))
    onnx.verify(verdict, model, None, None)
    assert verdict.passed, [check for check in verdict.checks if check.fault]
    assert estimate(model, "cortex-m4f").cycles > 0
    assert not transform.on_any_chip or len(estimates(model)) > 1

    plant = random_plant(0, {"u": [0], "y": [1]})
    plant = replace(plant, inputs=(Input.spanning("u[t]", 2.0, 90.0, transform), plant.inputs[1]))
    plant = replace(plant, outputs=(output,))
    run = plant.simulate([30.0, 30.0], [output.offset])  # by the compiled loop
    assert run[1] == pytest.approx(plant.predict([[30.0, run[0]]])[0])


LEAST_DIVISOR = 1e-6  # keeps the inverse of a reciprocal short of its pole


class Reciprocal(Transform):
    """f(x) = −1 / x. It stands for whatever is added next, under a key that no real one has."""

    key, name = "example", "reciprocal"
    edge = 0.0

    def forward(self, x, offset):
        return np.asarray(1 / offset - 1 / x)

    def inverse(self, u, offset):
        return np.asarray(offset / np.maximum(1 - offset * u, LEAST_DIVISOR))

    def inverse_slope(self, x):
        return np.square(x)

    def forward_equation(self, apply, x, offset):
        return apply("+", 1 / offset, apply("/", -1.0, x))

    def inverse_equation(self, apply, u, offset):
        divisor = apply("+", 1.0, apply("*", -offset, u))
        return apply("/", offset, apply("max", divisor, LEAST_DIVISOR))


class InFloats:
    def forward(self, x, offset):
        return Op("+", Op("/", -1.0, x), 1 / offset)

    def inverse(self, w, column, largest_w):
        divisor = Op("+", Op("*", w, -column.offset), 1.0)
        return Op("/", column.offset, Op("at_least", divisor, LEAST_DIVISOR))

    def inverse_slope(self, x):
        return Op("*", x, x)


class InOnnx:
    def forward(self, graph, x, offsets):
        return graph.apply("Reciprocal", x) * -1.0 + 1 / offsets

    def inverse(self, graph, u, offsets, finite):
        divisor = graph("Max", graph.tensor(u * -offsets + 1.0), np.array(LEAST_DIVISOR))
        return graph.apply("Reciprocal", Affine.of(divisor, len(u))) * offsets


@pytest.fixture
def reciprocal(monkeypatch):
    transform = Reciprocal()
    for module in (file, record, training_set, transform_choice):
        monkeypatch.setattr(module, "TRANSFORMS", (*TRANSFORMS, transform))
    monkeypatch.setitem(float_transforms.IN_FLOATS, transform, InFloats())
    monkeypatch.setitem(onnx_transforms._IN_ONNX, transform, InOnnx())
    return transform


def test_a_new_transform_is_saved_printed_and_exported(reciprocal, run, tmp_path):
    model = random_model(0, 3, 2, logs=True)
    ohms = Input.spanning("ohms", 200.0, 300.0, reciprocal)
    output = replace(Output.standardising("y", np.arange(9.0)), rmse=0.01)
    model = replace(model, inputs=(*model.inputs[:2], ohms), outputs=(output,))
    model.save(tmp_path / "model.json")
    assert '"example": true' in (tmp_path / "model.json").read_text("utf-8")
    assert rbfpso.load(tmp_path / "model.json").inputs == model.inputs
    info = run("info", tmp_path / "model.json")
    assert "no estimate of cost: the integer core cannot take the reciprocal" in info.err
    assert "1/min(max(ohms" in to_formula(model)

    verify_c(verdict := Verdict(), model, to_c(model))
    onnx.verify(verdict, model, None, None)
    curve = replace(random_model(0, 1, 2), inputs=(ohms,), outputs=(output,))
    verify_c(verdict, curve, to_c(curve, fixed=True, table=True))
    assert verdict.passed, [check for check in verdict.checks if check.fault]
    with pytest.raises(RbfpsoError, match="integer core cannot take the reciprocal of 'ohms'"):
        to_c(model, fixed=True)


def test_the_example_serves_a_target_too(reciprocal):
    test_the_parts_of_a_transform_agree(reciprocal)
    output = Output.standardising("y", np.linspace(200, 300, 9), reciprocal)
    model = replace(random_model(0, 2, 2), outputs=(output,))
    verify_c(verdict := Verdict(), model, to_c(model))
    onnx.verify(verdict, model, None, None)
    assert verdict.passed, [check for check in verdict.checks if check.fault]


def test_training_offers_a_new_transform_but_not_for_a_chip_that_lacks_it(reciprocal):
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.uniform(1, 9, 300), rng.random(300)])
    y = 100 / x[:, 0] + 3 * x[:, 1] + rng.normal(0, 0.01, 300)
    assert rbfpso.train(x, y, nodes=0, jobs=1).inputs[0].transform == reciprocal
    model = rbfpso.train(x, y, nodes=0, jobs=1, mcu="cortex-m0", max_cycles=2000)
    assert all(column.transform.on_any_chip for column in model.inputs + model.outputs)
