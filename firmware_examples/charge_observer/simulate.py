"""Print three simulated discharges of a lithium-ion cell, of 1,200 samples each, 4 s apart.

The cell is an open-circuit voltage, a resistance and two RC pairs. `charge_ah` is what a tester in
a laboratory would count. Time starts again with each discharge.
"""

import math
import random

CAPACITY_AH, PERIOD, SAMPLES = 2.9, 4, 1200
SERIES_OHMS, RC_PAIRS = 0.03, ((0.012, 15.0), (0.02, 200.0))  # ohms and seconds


def open_circuit_volts(share):
    return 3.38 + 0.55 * share + 0.25 * share**3 - 0.35 * math.exp(-12 * share)


random.seed(0)
print("time_s,current_a,volts,charge_ah")
for first_share, mean_amps in ((1.0, -2.05), (0.98, -1.95), (0.95, -1.8)):
    charge_ah, rc_volts = first_share * CAPACITY_AH, [0.0] * len(RC_PAIRS)
    currents = [0.0] * 10
    while len(currents) < SAMPLES:
        swing, hold = random.uniform(0, 3), random.randint(2, 25)
        currents += [mean_amps - swing] * hold + [mean_amps + swing] * hold
    for step, amps in enumerate(currents[:SAMPLES]):
        charge_ah += amps * PERIOD / 3600
        for k, (ohms, seconds) in enumerate(RC_PAIRS):
            rc_volts[k] += (1 - math.exp(-PERIOD / seconds)) * (ohms * amps - rc_volts[k])
        volts = open_circuit_volts(charge_ah / CAPACITY_AH) + SERIES_OHMS * amps + sum(rc_volts)
        print(f"{step * PERIOD},{amps:.3f},{volts + random.gauss(0, 0.002):.4f},{charge_ah:.4f}")
