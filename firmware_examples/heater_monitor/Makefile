NAME := heater
MCU := cortex-m4f
DATA := ../../examples/heater_log.csv
REPLAY := 300
TRAIN := --lags power_w=4-5 --lags temperature_c=1-2

include ../common/cortex_m.mk
