/* Start-up for any Cortex-M. printf and the exit code reach the emulator by semihosting. */
#include <stdint.h>
#include <string.h>
#include <unistd.h>

#define CPACR (*(volatile uint32_t *)0xE000ED88)

extern char data_load[], data_start[], data_end[], bss_start[], end[], stack_top[];
void initialise_monitor_handles(void);
int main(void);

void reset(void)
{
#ifdef __ARM_FP
    CPACR |= 0xFu << 20; /* the FPU is off after a reset */
    __asm__ volatile("dsb\nisb");
#endif
    memcpy(data_start, data_load, (size_t)(data_end - data_start));
    memset(bss_start, 0, (size_t)(end - bss_start));
    initialise_monitor_handles();
    _exit(main());
}

static void fault(void) { _exit(99); }

__attribute__((section(".vectors"), used)) static const struct {
    char *stack;
    void (*handlers[3])(void); /* reset, NMI, hard fault */
} vectors = {stack_top, {reset, fault, fault}};
