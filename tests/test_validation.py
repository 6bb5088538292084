"""The one validation error, the record of its source, and the one selector of transforms."""

import numpy as np
import pytest

import rbfpso
from rbfpso.fit.training_set import Rows, TrainingSet
from rbfpso.methods.transform_choice import best_choice, offer
from rbfpso.methods.validation import Validation
from rbfpso.model import IDENTITY, LOGARITHM


def column(*values):
    return np.array(values, float)[:, None]


def test_it_is_the_weighted_rms_of_the_misses_and_the_deviations():
    rows = Rows(column(0, 1), column(0, 2), np.arange(2), np.array([1.0, 3]))
    data, answers = TrainingSet.of(["x"], ["y"], rows), column(3, 2)
    on_labels = Validation.on_labels(data, rows, column(4, 1))
    assert on_labels.rmse(answers) == pytest.approx(np.sqrt((25 + 3 * 1) / 4))
    assert on_labels.rmse(answers, training=9.0) == 9
    given = Validation.on_labels(TrainingSet.of(["x"], ["y"], rows, None, rows), rows, column(4, 1))
    assert given.rmse(answers, training=9.0) == pytest.approx(np.sqrt(9 / 4))


@pytest.mark.parametrize(
    ("rows", "options", "source"),
    [
        (12, {}, "predictive distribution"),
        (12, {"method": "ols"}, "held-out rows"),
        (300, {"max_nodes": 0}, "held-out rows"),
        (12, {"validation": (column(0.5), [0.25])}, "validation rows"),
    ],
)
def test_the_report_says_where_the_checks_came_from(rows, options, source):
    x = np.linspace(0, 1, rows)
    y = x**2 + np.random.default_rng(0).normal(0, 0.01, rows)
    assert rbfpso.train(x[:, None], y, jobs=1, **options).report.settings["validated_on"] == source


def test_a_transform_is_offered_only_where_it_is_defined_and_bends():
    offers = [offer(np.array(ends)) for ends in ([1.0, 50], [0.0, 50], [40.0, 50])]
    assert [LOGARITHM in each for each in offers] == [True, False, False]


def test_the_selector_finds_transforms_that_only_pay_together_and_drops_an_idle_one():
    def log_error(choice):
        return -1.0 if choice[:2] == (LOGARITHM, LOGARITHM) else 0.0

    offers = [{IDENTITY: 0.0, LOGARITHM: 0.1}] * 3
    assert best_choice(offers, log_error) == (LOGARITHM, LOGARITHM, IDENTITY)
