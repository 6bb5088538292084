"""What makes the float code quick: its order, nodes that exclude each other, and raw inputs."""

import re
from dataclasses import replace

import numpy as np
import pytest
from headers import error, every_new_stage, every_stage, probe_rows, two_output_plant
from networks import CURVED_KINDS, curved_model, random_model, random_rows
from toolchains import require_target

from rbfpso import RbfpsoError
from rbfpso.exporters import to_c
from rbfpso.exporters.float_transforms import IN_FLOATS
from rbfpso.exporters.overlap import Choice, arranged
from rbfpso.exporters.program import Program, Term
from rbfpso.exporters.routine import Op
from rbfpso.exporters.uncentring import uncentred
from rbfpso.exporters.verify import Runner
from rbfpso.model import FLOAT_TOLERANCE, LOGARITHM, Input, Output


def row_of_nodes(count, width):
    """Evenly spread along the first input, and wide along the second."""
    model = random_model(0, 2, count, linear=True, degree=3, bell="compact")
    centres = np.column_stack([np.linspace(-1, 1, count), np.zeros(count)])
    widths = np.tile([width, 1.0], (count, 1))
    network = replace(model.network, centres=centres, widths=widths)
    return replace(model, network=replace(network, weights=network.weights / 4))


def cost(model, **build):
    require_target("cortex-m4f")
    runner = Runner(to_c(model), "cortex-m4f", cycles=True, **build)
    return runner.predict(random_rows(model, 40).astype(np.float32)).cost


def visited(arrangement, features):
    for item in arrangement:
        if isinstance(item, Choice):
            side = item.below if features[item.feature] < item.threshold else item.above
            yield from visited(side, features)
        else:
            yield item


@pytest.mark.parametrize("seed", range(20))
def test_no_node_that_is_nonzero_is_skipped_or_run_twice(seed):
    rng = np.random.default_rng(seed)
    nodes = {
        j: [Term(int(k), rng.uniform(-1, 1), rng.uniform(1, 8)) for k in rng.permutation(3)[:2]]
        for j in range(12)
    }
    arrangement = arranged(nodes, len, 1)
    assert any(isinstance(item, Choice) for item in arrangement)
    for f in rng.uniform(-1.5, 1.5, (200, 3)):
        r2 = {j: sum((t.gain * (f[t.feature] - t.centre)) ** 2 for t in nodes[j]) for j in nodes}
        run = list(visited(arrangement, f))
        assert len(run) == len(set(run))
        assert {j for j in nodes if r2[j] < 1} <= set(run)


def test_nodes_that_cannot_overlap_share_their_cycles():
    apart, overlapping = row_of_nodes(12, 0.05), row_of_nodes(12, 1.0)
    assert cost(apart).row_cycles.max() < 0.7 * cost(overlapping).row_cycles.max()
    x = probe_rows(apart)
    run = Runner(to_c(apart)).predict(x)
    assert error(apart, run.y, apart.forward(x)[0]).max() <= FLOAT_TOLERANCE


@pytest.mark.parametrize("dialect", ["-std=c99", "-std=gnu11"])
def test_the_arithmetic_hardly_waits_whether_or_not_gcc_may_fuse(dialect):
    spent = cost(row_of_nodes(12, 1.0), flags=[dialect])
    assert spent.row_cycles.max() < 1.2 * spent.counts.max()


def test_an_input_is_read_raw_only_if_it_is_linear_and_its_offset_is_harmless():
    model = random_model(0, 3, 3, linear=True, bell="compact")
    ranges = (0.0, 10.0), (101275.0, 101375.0), (5.0, 15.0)
    inputs = tuple(Input.spanning(f"x{k}", *ends) for k, ends in enumerate(ranges))
    network = replace(
        model.network, monomials=((0,), (1,), (2, 2)), coefficients=np.full((3, 1), 0.3)
    )
    model = replace(model, inputs=inputs, network=network)
    offsets = [reading.column.offset for reading in uncentred(Program.of(model)).readings]
    assert offsets == [0.0, 101325.0, 10.0]


@pytest.mark.parametrize(("middle", "is_in_bias"), [(300.0, True), (1e5, False)])
def test_a_large_offset_goes_into_the_bias_only_if_rounding_allows(middle, is_in_bias):
    column = Output.standardising("y", middle + np.linspace(-50, 50, 9))
    model = replace(random_model(0, 3, 3, linear=True, bell="compact"), outputs=(column,))
    assert (uncentred(Program.of(model)).sums[0].column.offset == 0) == is_in_bias
    x = probe_rows(model)
    assert (
        error(model, Runner(to_c(model)).predict(x).y, model.forward(x)[0]).max() <= FLOAT_TOLERANCE
    )


def test_an_operation_with_no_helper_is_refused_at_export(monkeypatch):
    monkeypatch.setattr(IN_FLOATS[LOGARITHM], "forward", lambda x, offset: Op("cube_root", x))
    with pytest.raises(RbfpsoError, match="no helper for the operation 'cube_root'"):
        to_c(every_stage())


def test_no_float_header_holds_assembly():
    models = [every_stage(), every_new_stage(), two_output_plant()]
    for model in [*models, *map(curved_model, CURVED_KINDS)]:
        assert not re.search(r"\b_*asm_*\b", to_c(model))
