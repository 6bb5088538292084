/* Cortex-M4F: a bridge pressure sensor, compensated for temperature. */
#include <math.h>
#include <stdio.h>

#include "pressure.h"

#define ACCURACY_KPA 0.5f

/* On a board, the first two come from the ADC and the temperature sensor. */
#define ROW(...) {__VA_ARGS__}
static const struct sample {
    float bridge_counts, temperature_c, reference_kpa;
} samples[] = {
#include "replay.inc"
};

static int read_pressure(float bridge_counts, float temperature_c, float *kpa)
{
    float x[PRESSURE_N_INPUTS];
    x[PRESSURE_IN_BRIDGE_COUNTS] = bridge_counts;
    x[PRESSURE_IN_TEMPERATURE_C] = temperature_c;
    return pressure_predict(x, kpa);
}

int main(void)
{
    int faults = pressure_self_test() != 0;
    float kpa;

    for (size_t i = 0; i < sizeof samples / sizeof *samples; i++) {
        const struct sample *s = &samples[i];
        const int status = read_pressure(s->bridge_counts, s->temperature_c, &kpa);
        printf("%5.0f counts at %6.2f C: %6.2f kPa (reference %6.2f)\n", s->bridge_counts,
               s->temperature_c, kpa, s->reference_kpa);
        faults += status != PRESSURE_OK || fabsf(kpa - s->reference_kpa) > ACCURACY_KPA;
    }

    /* A shorted bridge reads zero, far from anything in the calibration. */
    const int shorted = read_pressure(0.0f, 25.0f, &kpa) == PRESSURE_OUT_OF_RANGE;
    printf("shorted bridge: %s\n", shorted ? "out of range" : "not noticed");

    faults += !shorted;
    puts(faults ? "FAIL" : "PASS");
    return faults;
}
