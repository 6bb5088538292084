PYTHON ?= python3
VENV ?= .venv
EXTRAS ?= dev
BIN = $(VENV)/bin
INSTALLED = $(VENV)/.installed-$(EXTRAS)

.PHONY: demo test lint clean

demo: $(INSTALLED)
	mkdir -p build/demo
	$(BIN)/rbfpso train examples/pressure_sensor.csv -o build/demo/model.json
	$(BIN)/rbfpso export --c --onnx build/demo/model.json
	$(BIN)/rbfpso verify build/demo/model.json

# The tests already fill every core, so each keeps to one unless it asks for a number of jobs.
test: export OPENBLAS_NUM_THREADS = 1
test: export LOKY_MAX_CPU_COUNT = 1
test: $(INSTALLED)
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/pytest -n auto --dist worksteal

# mypy and import-linter cannot follow exporters/ into the package, so they check a built copy.
lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/lib build/typed
	$(BIN)/pip install -q --no-deps --target build/typed .
	cd build/typed && $(abspath $(BIN))/mypy --config-file ../../pyproject.toml -p rbfpso
	cd build/typed && $(abspath $(BIN))/lint-imports --config ../../pyproject.toml --no-cache

clean:
	rm -rf build *.egg-info $(VENV)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -e '.[$(EXTRAS)]'
	touch $@
