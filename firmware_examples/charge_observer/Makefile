NAME := cell
MCU := cortex-m4f
DATA := build/simulated.csv
REPLAY := 1200
TRAIN := --target volts --target charge_ah --lags auto

include ../common/cortex_m.mk
