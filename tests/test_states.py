"""Hidden states in Python."""

import numpy as np
from plants_with_states import state_space
from scipy.signal import dlsim

import rbfpso

RESONANT = [[0.9, 0.3], [-0.3, 0.9]], [[0.2], [0.1]], [[1.0, -0.5]], [[0.25]]


def test_a_linear_plant_runs_as_its_matrices_say_and_survives_its_file(tmp_path):
    u = np.random.default_rng(0).uniform(-1, 1, (200, 1))
    u[0] = 0
    state_space(*RESONANT).save(tmp_path / "plant.json")
    model = rbfpso.load(tmp_path / "plant.json")
    assert model.output_names == ("y0",)
    assert np.allclose(model.simulate(u, warmup=0), dlsim((*RESONANT, 1), u)[1][:, 0])
