/* What the three parts of a test program ask of each other: the calls under test (calls.c), the
 * loop that feeds them (harness.c) and the port to one machine. */
#include <stdint.h>

typedef int harness_call(const void *in, void *out);

void harness_run(void);

uint8_t port_read(void);           /* the next byte of the script */
void port_write(const char *line);
void port_start_count(void);
uint32_t port_count(void);         /* instructions or cycles since port_start_count() */
extern uint8_t *const port_stack_floor; /* the lowest address that the stack may reach */
