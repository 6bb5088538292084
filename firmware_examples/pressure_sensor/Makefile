NAME := pressure
MCU := cortex-m4f
DATA := ../../examples/pressure_sensor.csv
REPLAY := 8

include ../common/cortex_m.mk
