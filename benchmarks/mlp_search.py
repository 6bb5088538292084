"""The peer of a training run: a 5-fold search of 3 sizes x 3 penalties for a tanh MLP.

python benchmarks/mlp_search.py TABLE.csv
"""

import sys

import numpy as np
from sklearn.model_selection import GridSearchCV
from static_sets import budget, hidden_units, mlp


def search(x: np.ndarray, y: np.ndarray) -> None:
    """The largest size is the one within the parameter budget."""
    largest = hidden_units(x, budget(x))
    grid = {
        "regressor__mlpregressor__hidden_layer_sizes": [(largest * k // 3,) for k in (1, 2, 3)],
        "regressor__mlpregressor__alpha": [1e-4, 1e-2, 1.0],
    }
    GridSearchCV(mlp(largest, "tanh"), grid, cv=5, n_jobs=-1).fit(x, y)


if __name__ == "__main__":
    table = np.loadtxt(sys.argv[1], delimiter=",")
    search(table[:, :-1], table[:, -1])
