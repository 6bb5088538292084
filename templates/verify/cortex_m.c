/* QEMU loads .data in place and clears RAM, so start-up is only a vector table. */
#include "harness.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define SYST_CSR REGISTER(0xE000E010)
#define SYST_RVR REGISTER(0xE000E014)
#define SYST_CVR REGISTER(0xE000E018)
#define CPACR REGISTER(0xE000ED88)
#define SYSTICK_MASK 0xFFFFFFu
#define RAM_END 0x20004000u
#define STACK_BYTES 4096u

enum { SYS_WRITE0 = 0x04, SYS_EXIT = 0x18, EXIT_OK = 0x20026, EXIT_FAULT = 0x20023 };

__asm__(".pushsection .rodata.script\nscript: .incbin \"script.bin\"\n.popsection");
extern const uint8_t script[];
static const uint8_t *next = script;
static uint32_t started;
uint8_t *const port_stack_floor = (uint8_t *)(RAM_END - STACK_BYTES);

static void semihost(uint32_t operation, uintptr_t argument)
{
    register uint32_t r0 __asm__("r0") = operation;
    register uintptr_t r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xAB" : "+r"(r0) : "r"(r1) : "memory");
}

uint8_t port_read(void) { return *next++; }
void port_write(const char *line) { semihost(SYS_WRITE0, (uintptr_t)line); }
void port_start_count(void) { started = SYST_CVR; }

/* With -icount shift=7 every instruction takes 128 ns. That is over two ticks of SysTick, so
 * rounding gives the exact count. */
uint32_t port_count(void)
{
    const uint32_t ticks = (started - SYST_CVR) & SYSTICK_MASK;
    return (ticks * 125u + 8u * CLOCK_MHZ) / (16u * CLOCK_MHZ);
}

void reset(void)
{
#ifdef __ARM_FP
    CPACR |= 0xFu << 20;
    __asm__ volatile("dsb\nisb");
#endif
    SYST_RVR = SYSTICK_MASK;
    SYST_CVR = 0;
    SYST_CSR = 5; /* count the processor's clock, with no interrupt */
    harness_run();
    semihost(SYS_EXIT, EXIT_OK);
}

static void fault(void)
{
    port_write("hard fault\n");
    semihost(SYS_EXIT, EXIT_FAULT);
}

__attribute__((section(".vectors"), used))
static void (*const vectors[])(void) = { (void (*)(void))RAM_END, reset, fault, fault };
