# Export and verify the header, build main.c around it for $(MCU), and run that in QEMU.
include ../common/model.mk

CPU_cortex-m0 := -mcpu=cortex-m0
CPU_cortex-m4f := -mcpu=cortex-m4 -mfpu=fpv4-sp-d16 -mfloat-abi=hard -u _printf_float
BOARD_cortex-m0 := microbit
BOARD_cortex-m4f := mps2-an386 -nic user,restrict=on

run: build/firmware.elf
	qemu-system-arm -M $(BOARD_$(MCU)) -display none -monitor none -serial none \
	    -semihosting-config enable=on -kernel $<

build/$(NAME).h: build/$(NAME).json
	rbfpso export $< --c $(EXPORT)
	rbfpso verify $< --header $@ --mcu $(MCU)

build/firmware.elf: main.c ../common/startup.c build/$(NAME).h build/replay.inc
	arm-none-eabi-gcc -mthumb $(CPU_$(MCU)) -std=c99 -O2 -Wall -Wextra -Werror -Ibuild \
	    --specs=nano.specs --specs=rdimon.specs -nostartfiles -T ../common/cortex_m.ld \
	    -Wl,--gc-sections $(filter %.c,$^) -o $@
