"""The parts of a state-space fit, each against a known answer. All the plants are simulated."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import lfilter

from rbfpso.data.dataset import Dataset, Recording
from rbfpso.fit.lags import Timeline
from rbfpso.methods.observer import with_untuned_observer
from rbfpso.methods.plant.family import Candidate
from rbfpso.methods.plant.record import Record, RowsFor
from rbfpso.methods.plant.states.family import Form, StatesFamily
from rbfpso.methods.plant.states.fitting import pruned, tune
from rbfpso.methods.plant.states.frame import Frame
from rbfpso.methods.plant.states.likelihood import Likelihood, Noise, Runs
from rbfpso.methods.plant.states.poles import Section
from rbfpso.methods.plant.states.search import Room
from rbfpso.methods.plant.states.subspace import hammerstein_systems, subspace_systems
from rbfpso.methods.plant.states.system import Layout, System
from rbfpso.methods.plant.states.warmup import estimated_starts
from rbfpso.model import Lag, State
from rbfpso.options import Options

UNBOUNDED = np.array([[-np.inf], [np.inf]])


def runs_of(z, y, firsts=None):
    firsts = np.array([0, len(z)] if firsts is None else firsts)
    zeros, drivers = np.full(z.shape[1], 0.3), np.arange(z.shape[1])
    return Runs(z, y, np.ones(y.T.shape), firsts, zeros, drivers, UNBOUNDED.repeat(y.shape[1], 1))


def every_part(rng, zeros, runs):
    """Two drivers and two outputs; each kind of section, two products and two bells."""
    system = System.constant(zeros, 2, runs)
    for section in (Section(), Section.with_pole(0.8 + 0j), Section.with_pole(0.7 + 0.4j)):
        system = system.with_section(section)
    none = np.zeros(6)
    system = system.with_product(np.array([0, 3]), none).with_product(np.array([4, 4]), none)
    mixing = np.array([[0, 0.5, 0.2, 1, 0, 0], [1, 0, 0, 0, -0.4, 0]])
    system = system.with_bell(mixing, np.array([0.7, 1.2]), np.array([0.3, -0.2]), none)
    system = system.with_bell(mixing[:1], np.array([1.5]), np.array([-0.5]), none)
    gains = rng.normal(0, 0.1, system.gains.shape)
    gains[:4, system.state_columns] = gains[0, 0] = gains[0, 3:] = 0
    return replace(system, gains=gains, starts=rng.normal(0, 0.2, system.starts.shape))


@pytest.mark.parametrize("disturbed", [False, True])
def test_the_normal_equations_match_finite_differences(disturbed):
    rng = np.random.default_rng(0)
    runs = runs_of(rng.normal(size=(90, 2)), rng.normal(size=(90, 2)).cumsum(0), [0, 50, 90])
    runs = replace(runs, disturbed=disturbed).without(np.arange(90) % 7 == 3)
    system = every_part(rng, runs.zeros, 2)
    likelihood, layout = Likelihood.of(runs, system), Layout(system)
    assert likelihood.noises[0].gains.any() == disturbed
    trial, theta = likelihood.trial(system), layout.pack(system)
    curvature, descent = likelihood.normal_equations(trial, layout)

    def errors(theta):
        scales = np.sqrt(likelihood.counts / trial.squares)[:, None]
        return (likelihood.trial(layout.unpack(theta)).innovations * scales).ravel()

    jacobian = np.array([errors(theta - h) - errors(theta + h) for h in 1e-6 * np.eye(len(theta))])
    jacobian /= 2e-6
    assert descent == pytest.approx(jacobian @ errors(theta), rel=1e-4, abs=1e-5)
    assert curvature == pytest.approx(jacobian @ jacobian.T, rel=1e-4, abs=1e-5)


def test_a_section_is_stable_for_any_parameters_and_has_the_pole_that_was_asked_for():
    for logits in np.random.default_rng(0).normal(0, 5, (200, 2)).tolist():
        for section in (Section(tuple(logits)), Section(tuple(logits[:1]))):
            assert np.abs(np.linalg.eigvals(section.block())).max() < 1
    for pole in (0.999 + 0j, -0.5 + 0j, 0.9 + 0.3j, -0.6 + 0.7j):
        found = np.linalg.eigvals(Section.with_pole(pole).block())
        assert np.abs(found - pole).min() < 1e-12


def test_the_noise_filter_gives_the_exact_gaussian_likelihood():
    rng, times = np.random.default_rng(0), np.arange(40)
    weights, errors = rng.uniform(0.5, 2, 40) * (times % 5 > 0), rng.normal(size=40)
    noise, known = Noise.of(weights, np.array([0, 40]), 10.0, 3.0), weights > 0
    covariance = 3.0 * 0.9 ** np.abs(times[known, None] - times[known])
    covariance += np.diag(1 / weights[known])
    squares = errors[known] @ np.linalg.solve(covariance, errors[known])
    exact = known.sum() * np.log(squares) + np.linalg.slogdet(covariance)[1]
    assert noise.deviance(errors) == pytest.approx(exact)


def test_the_subspace_fit_finds_two_resonances_and_a_lag():
    poles = np.array([0.9 + 0.3j, 0.9 - 0.3j, 0.5 + 0.8j, 0.5 - 0.8j, 0.7])
    z = np.random.default_rng(0).normal(size=(600, 1))
    runs = runs_of(z, lfilter([0, 1, 0.5], np.poly(poles), z, axis=0))
    (system,) = subspace_systems(runs, runs.leading, [5])
    found = np.linalg.eigvals(system.matrix[:5, system.state_columns])
    assert np.sort_complex(found) == pytest.approx(np.sort_complex(poles), abs=1e-3)
    assert np.abs(runs.simulate(system)[1] - runs.y).max() < 0.02 * runs.y.std()


def test_pruning_drops_an_idle_driver_and_keeps_the_real_one():
    rng = np.random.default_rng(0)
    z = rng.normal(size=(500, 2))
    runs = runs_of(z, (lfilter([0, 0.5], [1, -0.8], z[:, 0]) + rng.normal(0, 0.1, 500))[:, None])
    (system,) = subspace_systems(runs, runs.leading, [1])
    smaller = pruned(tune(Likelihood.of(runs, system), system, 20))
    assert smaller.used_variables.tolist() == [True, False, True]
    assert smaller.sections[0].block()[0, 0] == pytest.approx(0.8, abs=0.01)


def test_a_warm_up_finds_the_state_that_a_run_began_in():
    rng = np.random.default_rng(1)
    runs = runs_of(rng.normal(size=(300, 2)), np.zeros((300, 2)))
    system = every_part(rng, runs.zeros, 1)
    basis, y = runs.simulate(system)
    x, later = basis[:, system.state_columns], slice(100, 120)
    errors = rng.normal(0, 1e-5, y.shape)
    starts = estimated_starts(system, x, errors, runs_of(runs.z[later], y[later]))
    assert starts[0] == pytest.approx(x[100], abs=1e-3)


def test_a_system_and_its_model_run_alike():
    rng = np.random.default_rng(2)
    values = rng.normal([1, 50, -3, 0], [2, 5, 1, 9], (200, 4))
    timeline = Timeline.of(Dataset(("a", "state1", "y", "w"), ("y", "w"), (Recording(values),)))
    lags = [Lag("a", 0), Lag("state1", 2)]
    data = timeline.training_set(lags, True, None, None)
    frame = Frame.of(timeline, data, lags, lags)
    runs = frame.runs(timeline, [np.arange(200)])
    system = every_part(rng, runs.zeros, 1)
    system = system.rescaled(np.array([3, 0.5, 2, 2]))
    basis, t = runs.simulate(system)
    model = frame.model(system, basis[:, system.state_columns])
    assert model.states[0].name == "state1_"
    state = State(model, values[0])
    state.history[:, len(state.columns) :] = system.starts
    offsets, scales = np.array([(c.offset, c.scale) for c in model.outputs]).T
    assert state.advance(values[:, :2])[0] == pytest.approx(offsets + scales * t, abs=1e-6)


def test_a_state_that_never_moves_still_makes_a_model():
    values = np.random.default_rng(3).normal(size=(50, 2))
    timeline = Timeline.of(Dataset(("u", "y"), ("y",), (Recording(values),)))
    lags = [Lag("u", 0)]
    frame = Frame.of(timeline, timeline.training_set(lags, True, None, None), lags, lags)
    system = System.constant(np.zeros(1), 1, 1).with_section(Section.with_pole(0.5 + 0j))
    assert np.isfinite(frame.model(system, np.zeros((50, 1))).condition)


def test_the_subspace_fit_on_squares_finds_a_heater_that_has_no_linear_effect():
    z = np.random.default_rng(0).normal(size=(600, 2))
    heat = lfilter([0, 0.1], [1, -0.9], z[:, 1] ** 2 - 1 + 0.5 * z[:, 0])
    runs = runs_of(z, heat[:, None])
    (system,) = hammerstein_systems(runs, [1])
    assert system.products.tolist() == [[0, 0], [1, 1]]
    assert system.sections[0].block()[0, 0] == pytest.approx(0.9, abs=1e-3)
    assert np.ptp((runs.simulate(system)[1] - runs.y)[100:]) < 0.01 * heat.std()


def test_a_shipped_start_is_scored_through_the_observer_both_ways():
    """The slow state is far from the steady state of any one sample of the quick input."""
    u = np.random.default_rng(0).uniform(-1, 1, 1500)
    y = lfilter([0, 0.001], [1, -1], u) + lfilter([0, 0.01], [1, -0.99], u)
    values = np.c_[u, y + np.random.default_rng(1).normal(0, 0.002, len(u))]
    timeline, lags = Timeline.of(Dataset(("u", "y"), ("y",), (Recording(values),))), [Lag("u", 0)]
    record = Record.of(timeline, np.zeros(len(u), bool), RowsFor(Options(), None), lags, None)
    frame = Frame.of(timeline, record.sample, lags, lags)
    family = StatesFamily(record, frame, Room(range(2, 3), range(1)), np.random.default_rng(0))
    best = min(family.searches()[1](), key=lambda candidate: candidate.error)
    steady, expected = family.as_shipped(best)
    assert steady.steady
    assert not expected.steady

    checks, unaided = record.checks, []
    warmup, run = checks.warmups()[-1], checks.runs()[-1]
    for shipped in (steady, expected):
        model = with_untuned_observer(best.model, *family.recordings(best), shipped.steady)
        users = model.simulate(u[np.append(warmup, run)], values[warmup, 1])[len(warmup) :]
        squares = ((users - values[run, 1]) / checks.scales) ** 2
        assert shipped.squares[checks.firsts[-2] :, 0] == pytest.approx(squares, rel=1e-5)
        # The starts differ most where no measurement corrects them.
        unaided.append(np.mean((model.simulate(u) - y) ** 2))
    assert unaided[1] < 0.7 * unaided[0]


def test_a_refit_never_starts_a_recording_from_the_end_of_the_one_before(monkeypatch):
    rng = np.random.default_rng(0)
    recordings = tuple(Recording(rng.normal(size=(100, 2))) for _ in range(2))
    timeline, lags = Timeline.of(Dataset(("u", "y"), ("y",), recordings)), [Lag("u", 1)]
    record = Record.of(timeline, np.zeros(200, bool), RowsFor(Options(), None), lags, None)
    frame = Frame.of(timeline, record.sample, lags, lags)
    system = System.constant(np.zeros(1), 1, 2).with_section(Section.with_pole(0.5 + 0j))
    places = np.r_[0:100, 130:200]  # the search saw the second recording only from its 30th sample
    form = Form(system, False, places, places[:, None] / 100)
    monkeypatch.setattr("rbfpso.methods.plant.states.family.refitted", lambda _, start, __: start)
    (refit,) = StatesFamily(record, frame, None, rng).refitted([Candidate(None, None, form)])
    assert refit.form.system.starts.ravel().tolist() == [0, 1.3]
