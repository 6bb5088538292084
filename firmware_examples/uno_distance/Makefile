NAME := distance
DATA := build/simulated.csv
REPLAY := 8

include ../common/model.mk

# Debian's paths. Its core uses DECIMAL_DIG, which its avr-gcc does not define in C++.
BUILDER := arduino-builder -hardware /usr/share/arduino/hardware -tools /usr/bin \
    -hardware /usr/share/arduino-builder -fqbn arduino:avr:uno
DEFINES := -DDECIMAL_DIG=__DECIMAL_DIG__ -DEMULATED -I$(CURDIR)/build

run: build/sketch/distance_meter.ino.elf
	simavr -m atmega328p -f 16000000 $< 2>&1 | tee build/serial.txt
	grep -q PASS build/serial.txt

build/libraries/distance/src/distance.h: build/distance.json
	mkdir -p build/libraries
	rbfpso export $< --arduino --fixed --decimals distance_cm=1 -o build/libraries/distance
	rbfpso verify $< --header $@ --mcu avr

build/sketch/distance_meter.ino.elf: distance_meter/distance_meter.ino build/replay.inc \
    build/libraries/distance/src/distance.h
	mkdir -p $(@D)
	$(BUILDER) -libraries build/libraries -build-path $(CURDIR)/$(@D) \
	    -prefs 'compiler.cpp.extra_flags=$(DEFINES)' $<
