#include <avr/interrupt.h>
#include <avr/io.h>
#include <avr/pgmspace.h>
#include <avr/sleep.h>
#include "harness.h"

__asm__(".pushsection .progmem.script,\"a\",@progbits\n"
        "script: .incbin \"script.bin\"\n.balign 2\n.popsection");
extern const uint8_t script[];
extern uint8_t __heap_start[];
static const uint8_t *next = script;
static volatile uint16_t overflows;
uint8_t *const port_stack_floor = __heap_start;

ISR(TIMER1_OVF_vect) { overflows++; }

uint8_t port_read(void) { return pgm_read_byte(next++); }

/* simavr takes characters as fast as they come, and sleeps whenever the UART is polled. */
void port_write(const char *line)
{
    while (*line) UDR0 = *line++;
}

void port_start_count(void)
{
    TCNT1 = 0;
    TIFR1 = _BV(TOV1);
    overflows = 0;
    sei();
}

uint32_t port_count(void)
{
    cli();
    const uint16_t low = TCNT1;
    const uint8_t uncounted = (TIFR1 & _BV(TOV1)) && low < 0x8000u;
    return (uint32_t)(overflows + uncounted) << 16 | low;
}

int main(void)
{
    UCSR0B = _BV(TXEN0);
    TIMSK1 = _BV(TOIE1);
    TCCR1B = _BV(CS10); /* Timer1 counts every cycle */
    harness_run();
    cli();
    sleep_mode(); /* asleep with interrupts off: simavr exits */
}
