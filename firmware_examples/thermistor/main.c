/* Cortex-M0: from ADC counts to hundredths of a degree, with no floating point anywhere. */
#include <stdio.h>
#include <stdlib.h>

#include "thermistor.h"

#define ACCURACY 25 /* hundredths of a degree */

/* On a board, the counts come from the ADC. The compiler makes the reference a whole number. */
#define ROW(divider, battery, celsius) {divider, battery, (int32_t)(celsius * 100 + 0.5)}
static const struct sample {
    int32_t divider_counts, battery_counts, reference;
} samples[] = {
#include "replay.inc"
};

int main(void)
{
    int faults = 0;

    for (size_t i = 0; i < sizeof samples / sizeof *samples; i++) {
        const struct sample *s = &samples[i];
        int32_t x[THERMISTOR_N_INPUTS], hundredths;
        x[THERMISTOR_IN_DIVIDER_COUNTS] = s->divider_counts;
        x[THERMISTOR_IN_BATTERY_COUNTS] = s->battery_counts;
        const int status = thermistor_predict_q(x, &hundredths);
        printf("divider %4ld, battery %4ld: %4ld hundredths of a degree (reference %4ld)\n",
               s->divider_counts, s->battery_counts, hundredths, s->reference);
        faults += status != THERMISTOR_OK || labs(hundredths - s->reference) > ACCURACY;
    }

    puts(faults ? "FAIL" : "PASS");
    return faults;
}
