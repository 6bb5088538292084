NAME := thermistor
MCU := cortex-m0
DATA := build/simulated.csv
REPLAY := 8
EXPORT := --fixed --decimals temperature_c=2

include ../common/cortex_m.mk
