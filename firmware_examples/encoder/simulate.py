"""Print the simulated calibration of a 14-bit magnetic encoder against a reference angle.

An off-centre magnet, unequal sensor gains and the field's shape each add a harmonic of the turn.
"""

import math
import random

COUNTS = 16384
HARMONICS = ((1, 45.0, 0.4), (2, 18.0, 2.0), (3, 6.0, 5.1))  # order, counts, phase

random.seed(0)
print("raw_counts,true_counts")
for true in random.sample(range(COUNTS), 400):
    angle = 2 * math.pi * true / COUNTS
    error = sum(size * math.sin(order * angle + phase) for order, size, phase in HARMONICS)
    print(f"{round(true + 5210 + error + random.gauss(0, 0.3)) % COUNTS},{true}")
