/* Cortex-M0: a 14-bit encoder's counts, corrected for the harmonics of its error. */
#include <stdio.h>
#include <stdlib.h>

#include "encoder.h"

#define TURN 16384
#define ACCURACY 1 /* counts; uncorrected, the error swings by about 60 each way */

/* On a board, the raw counts come from the encoder. */
#define ROW(...) {__VA_ARGS__}
static const struct sample {
    int32_t raw, reference;
} samples[] = {
#include "replay.inc"
};

/* a - b, the short way round. */
static int32_t difference(int32_t a, int32_t b)
{
    return (a - b + TURN + TURN / 2) % TURN - TURN / 2;
}

int main(void)
{
    int faults = 0;

    for (size_t i = 0; i < sizeof samples / sizeof *samples; i++) {
        const struct sample *s = &samples[i];
        int32_t angle, again;
        faults += encoder_predict_q(&s->raw, &angle) != ENCODER_OK;
        printf("raw %5ld: %5ld counts (reference %5ld)\n", s->raw, angle, s->reference);
        faults += labs(difference(angle, s->reference)) > ACCURACY;

        /* A counter that runs on through many turns, in either direction, needs no wrapping. */
        const int32_t running = s->raw - 1000 * TURN;
        faults += encoder_predict_q(&running, &again) != ENCODER_OK || again != angle;
    }

    puts(faults ? "FAIL" : "PASS");
    return faults;
}
