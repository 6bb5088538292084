/* Cortex-M4F: a learned observer estimates a cell's charge from its current and voltage.
 *
 * The charge was measured only in the laboratory, for training. Here its first value is a poor
 * guess and the current sensor is biased, so counting charge would start wrong and get worse.
 * No circuit model is written by hand, and no filter is tuned.
 */
#include <math.h>
#include <stdio.h>

#include "cell.h"

#define CAPACITY_AH 2.9f
#define START_ERROR_AH (-0.2f * CAPACITY_AH)
#define SENSOR_BIAS_A 0.05f
#define SETTLED_S 600.0f
#define ALLOWED_PCT 0.7f /* of the capacity, as an RMS */

/* On a board, the current and the voltage come from sensors. The charge is only a check. */
#define ROW(time_s, current_a, volts, charge_ah) {current_a, volts, charge_ah}
static const struct sample {
    float current_a, volts, charge_ah;
} samples[] = {
#include "replay.inc"
};

int main(void)
{
    cell_state cell;
    float u[CELL_N_U], measured[CELL_N_OUTPUTS], estimated[CELL_N_OUTPUTS];
    float squares = 0.0f, worst = 0.0f;
    int scored = 0;

    u[CELL_U_CURRENT_A] = samples[0].current_a + SENSOR_BIAS_A;
    measured[CELL_OUT_VOLTS] = samples[0].volts;
    measured[CELL_OUT_CHARGE_AH] = samples[0].charge_ah + START_ERROR_AH; /* or NAN, for no guess */
    cell_init(&cell, u, measured);

    measured[CELL_OUT_CHARGE_AH] = NAN; /* it is never measured again */
    for (int t = 0; t < (int)(sizeof samples / sizeof *samples); t++) {
        u[CELL_U_CURRENT_A] = samples[t].current_a + SENSOR_BIAS_A;
        measured[CELL_OUT_VOLTS] = samples[t].volts;
        cell_step(&cell, u, estimated);
        cell_observe(&cell, measured);

        const float charge_ah = estimated[CELL_OUT_CHARGE_AH];
        const float error_pct = 100.0f * fabsf(charge_ah - samples[t].charge_ah) / CAPACITY_AH;
        if ((float)t * CELL_SAMPLE_PERIOD >= SETTLED_S) {
            squares += error_pct * error_pct;
            worst = error_pct > worst ? error_pct : worst;
            scored++;
        }
        if (t % 150 == 0) {
            printf("%4.0f s: estimate %.3f Ah, truth %.3f Ah\n", (float)t * CELL_SAMPLE_PERIOD,
                   charge_ah, samples[t].charge_ah);
        }
    }

    const float mean_square = squares / (float)scored;
    const int passed = mean_square < ALLOWED_PCT * ALLOWED_PCT;
    printf("after ten minutes: worst error %.2f%% of the capacity\n", worst);
    puts(passed ? "PASS" : "FAIL");
    return !passed;
}
