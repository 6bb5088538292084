"""Print the simulated calibration of an infrared range finder on the Uno's 10-bit ADC."""

import random

random.seed(0)
print("counts,distance_cm")
for _ in range(200):
    distance = random.uniform(10, 60)
    volts = 27 / (distance + 1.5) + 0.08
    print(f"{round(volts / 5 * 1023 + random.gauss(0, 0.3))},{distance:.1f}")
