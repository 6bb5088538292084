NAME := encoder
MCU := cortex-m0
DATA := build/simulated.csv
REPLAY := 8
TRAIN := --angle raw_counts=16384 --angle true_counts=16384 --mcu $(MCU) --max-cycles 60 --max-flash 511
EXPORT := --fixed --decimals true_counts=0

include ../common/cortex_m.mk
