"""Print the simulated calibration of a 10 kΩ NTC thermistor in a divider on a battery.

A 12-bit ADC with a 2.5 V reference reads the divider and half the battery's voltage.
"""

import math
import random

random.seed(0)
print("divider_counts,battery_counts,temperature_c")
for _ in range(400):
    celsius, battery = random.uniform(0, 70), random.uniform(2.4, 3.2)
    ohms = 10e3 * math.exp(3950 * (1 / (celsius + 273.15) - 1 / 298.15))
    volts = (battery * ohms / (ohms + 15e3), battery / 2)
    divider, supply = (round(v / 2.5 * 4095 + random.gauss(0, 0.5)) for v in volts)
    print(f"{divider},{supply},{celsius:.2f}")
