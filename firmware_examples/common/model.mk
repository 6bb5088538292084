# From $(DATA) to a trained model. The last $(REPLAY) rows are kept from training: the firmware
# replays them in place of its sensors, and checks its answers against them.
.DEFAULT_GOAL := run
.DELETE_ON_ERROR:
.PHONY: run clean

build/training.csv: $(DATA) | build
	awk -v rows=$$(wc -l < $<) 'NR <= rows - $(REPLAY)' $< > $@

build/replay.inc: $(DATA) | build
	tail -n $(REPLAY) $< | awk '{ print "ROW(" $$1 ")," }' > $@

build/$(NAME).json: build/training.csv Makefile
	rbfpso train $< $(TRAIN) -o $@

build/simulated.csv: simulate.py | build
	python3 $< > $@

build:
	mkdir $@

clean:
	rm -rf build
