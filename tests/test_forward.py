"""The folded forward pass gives what the stages give when run one by one."""

import numpy as np
import pytest
from networks import random_model, random_rows

from rbfpso.scaling import InputScaler


@pytest.mark.parametrize("seed", range(16))
def test_folding_the_stages_changes_no_answer(seed):
    linear, pruned, projected, logs = (bool(seed >> bit & 1) for bit in range(4))
    stages = {"linear": linear, "pruned": pruned, "logs": logs, "features": 3 * projected or None}
    model = random_model(seed, outputs=1 + seed % 3, **stages)
    x = random_rows(model, 9000)
    x[5000:5004, 1], x[-1] = [1e38, -1e38, np.nan, np.inf], 0
    y, status = model.forward(x)

    low, high, lowest, highest = np.array([i.range + i.limits for i in model.inputs]).T
    used = model.network.used_inputs
    invalid = ~np.isfinite(x[:, used]).all(axis=1)
    outside = ((x < low) | (x > high))[:, used].any(axis=1)
    np.testing.assert_array_equal(status, np.where(invalid, 2, outside))
    assert np.isnan(y[invalid]).all()
    t = model.network(InputScaler(model.inputs)(np.clip(np.nan_to_num(x), lowest, highest)))
    offset, scale = np.array([(column.offset, column.scale) for column in model.outputs]).T
    np.testing.assert_allclose(((y - offset) / scale)[~invalid], t[~invalid], rtol=0, atol=1e-10)


def test_rows_shared_among_threads_come_back_in_order():
    model = random_model(0, inputs=2, nodes=2)
    x = random_rows(model, 250_000)
    x[-1] = np.nan
    y, status = model.forward(x)
    np.testing.assert_allclose(y[9::1000], model.forward(x[9::1000])[0], rtol=1e-12)
    assert np.flatnonzero(status).tolist() == [len(x) - 1]
