/* Start-up and semihosting are picolibc's. */
#include <semihost.h>
#include "harness.h"

#define STACK_BYTES 4096

__asm__(".pushsection .rodata.script\nscript: .incbin \"script.bin\"\n.popsection");
extern const uint8_t script[];
extern uint8_t __stack[];
static const uint8_t *next = script;
static uint32_t started;
uint8_t *const port_stack_floor = __stack - STACK_BYTES;

/* With -icount shift=0 this counter is exact. */
static uint32_t instructions(void)
{
    uint32_t count;
    __asm__ volatile(".option push\n.option arch, +zicsr\ncsrr %0, minstret\n.option pop"
                     : "=r"(count));
    return count;
}

uint8_t port_read(void) { return *next++; }
void port_write(const char *line) { sys_semihost_write0(line); }
void port_start_count(void) { started = instructions(); }
uint32_t port_count(void) { return instructions() - started; }

int main(void)
{
    harness_run();
    return 0;
}
