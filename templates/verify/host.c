#include <stdio.h>
#include "harness.h"

static FILE *script;

uint8_t port_read(void) { return (uint8_t)getc(script); }
void port_write(const char *line) { fputs(line, stdout); }

int main(void)
{
    script = fopen("script.bin", "rb");
    harness_run();
    return fclose(script);
}
