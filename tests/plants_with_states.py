"""Plants with hidden states, built by hand, for the tests of running and exporting them."""

import numpy as np

from rbfpso.model import Dynamics, Input, Lag, Model, Network, Output


def state_space(a, b, c, d, reach=4.0) -> Model:
    """x⁺ = A x + B u and y = C x + D u, where u spans ±1, and x and y span ±`reach`."""
    a, b, c, d = (np.atleast_2d(np.array(matrix, float)) for matrix in (a, b, c, d))
    drivers = tuple(f"u{i}" for i in range(b.shape[1]))
    states = [f"state{i + 1}" for i in range(len(a))]
    targets = [f"y{i}" for i in range(len(c))]
    lags = (*(Lag(name, 0) for name in drivers), *(Lag(name, 1) for name in states))
    spans = np.array([reach if lag.delay else 1.0 for lag in lags])
    inputs = tuple(
        Input.spanning(lag.name, -span, span) for lag, span in zip(lags, spans, strict=True)
    )
    outputs = tuple(Output(name, (-reach, reach), 0.0, 1.0) for name in targets + states)
    slopes = np.block([[d, c], [b, a]]).T * spans[:, None]
    monomials = tuple((i,) for i in range(len(lags)))
    network = Network.polynomial(len(lags), monomials, np.vstack([0 * slopes[0], slopes]))
    return Model(inputs, outputs, network, Dynamics(drivers, lags, 0.5)).hiding(len(states))
