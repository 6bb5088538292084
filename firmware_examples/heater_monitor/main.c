/* Cortex-M4F: a model of a heater runs beside its thermocouple, and flags a fault when they part. */
#include <math.h>
#include <stdio.h>

#include "heater.h"

#define WARM_UP 40      /* samples for which the model follows the sensor */
#define ALARM_C 2.0f    /* the filtered residual that counts as a fault */
#define FAULT_START 200 /* from this sample on, the thermocouple works loose */

/* On a board, the power is the controller's output and the temperature comes from the sensor. */
#define ROW(time_s, power_w, temperature_c) {power_w, temperature_c}
static const struct sample {
    float power_w, temperature_c;
} samples[] = {
#include "replay.inc"
};

static float read_thermocouple(int t)
{
    return samples[t].temperature_c - (t > FAULT_START ? 0.2f * (float)(t - FAULT_START) : 0.0f);
}

int main(void)
{
    heater_state plant;
    float residual = 0.0f;
    int t, alarm = 0;

    heater_init(&plant, &samples[0].power_w, &samples[0].temperature_c);
    for (t = 0; t < (int)(sizeof samples / sizeof *samples) && !alarm; t++) {
        const float measured = read_thermocouple(t);
        float expected;
        heater_step(&plant, &samples[t].power_w, &expected);
        /* After the warm-up the model runs freely: if it followed the sensor, it would drift too. */
        if (t < WARM_UP) {
            heater_observe(&plant, &measured);
        } else {
            residual += 0.25f * (measured - expected - residual);
        }
        alarm = fabsf(residual) > ALARM_C;
        if (t % 40 == 0 || alarm) {
            printf("sample %3d: sensor %6.2f C, model %6.2f C%s\n", t, measured, expected,
                   alarm ? "  FAULT" : "");
        }
    }

    /* No false alarm before the fault, and an alarm soon after it. */
    const int passed = alarm && t > FAULT_START && t < FAULT_START + 30;
    puts(passed ? "PASS" : "FAIL");
    return !passed;
}
