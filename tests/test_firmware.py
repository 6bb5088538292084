"""The firmware examples build and pass their own checks; other build tools accept the exports."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from networks import random_model, random_plant
from toolchains import outside_tool, require_target, require_tools

ROOT = Path(__file__).parents[1]
ARDUINO_BUILDER = (
    "arduino-builder -hardware /usr/share/arduino/hardware -hardware /usr/share/arduino-builder "
    "-tools /usr/bin -fqbn arduino:avr:uno -warnings all "
    "-prefs compiler.cpp.extra_flags=-DDECIMAL_DIG=__DECIMAL_DIG__"
)


def call(*command, cwd=None):
    """Run a tool that can find this environment's rbfpso, and return what it printed."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        command, cwd=cwd, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.fixture
def make_run(tmp_path):
    for folder in ("examples", "firmware_examples"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("build"))

    def make_run(example, chip):
        require_tools("make")
        require_target(chip)
        output = call("make", "--silent", "run", cwd=tmp_path / "firmware_examples" / example)
        assert "Verified" in output
        assert "PASS" in output
        return output

    return make_run


def test_pressure_sensor(make_run):
    assert make_run("pressure_sensor", "cortex-m4f").count(" kPa (reference") == 8


def test_production_line_loads_a_record(make_run):
    assert make_run("production_line", "cortex-m4f").count("worst error") == 3


def test_thermistor_links_no_floating_point(make_run, tmp_path):
    make_run("thermistor", "cortex-m0")
    symbols = call("arm-none-eabi-nm", tmp_path / "firmware_examples/thermistor/build/firmware.elf")
    assert " main" in symbols
    assert not re.findall(r"__aeabi_(?:[fd]\w+|\w+2[fd])\b", symbols)


def test_an_encoder_is_corrected_in_60_cycles_and_under_512_bytes(make_run):
    output = make_run("encoder", "cortex-m0")
    cost = re.search(
        r"_q calls on cortex-m0, predict: .* most (\d+) cycles.* flash (\d+) B", output
    )
    assert int(cost[1]) <= 60
    assert int(cost[2]) < 512


def test_uno_sketch(make_run):
    require_tools("arduino-builder")
    assert make_run("uno_distance", "avr").count(" mm") == 8


def test_heater_monitor_flags_the_fault(make_run):
    assert make_run("heater_monitor", "cortex-m4f").count("FAULT") == 1


def test_the_kalman_filter_finds_the_state_of_charge(make_run):
    assert "never falls as soc_pct rises" in make_run("state_of_charge", "cortex-m4f")


def test_the_learned_observer_finds_the_charge(make_run):
    assert "hidden states" in make_run("charge_observer", "cortex-m4f")


def test_cmake_exports_again_when_the_model_changes(tmp_path):
    require_tools("cmake", "make", "cc")
    (tmp_path / "CMakeLists.txt").write_text(f"""cmake_minimum_required(VERSION 3.18)
        project(app C)
        include("{ROOT}/firmware_examples/cmake/rbfpso.cmake")
        add_executable(app main.c)
        rbfpso_add_model(app model.json --fixed)""")
    (tmp_path / "main.c").write_text("""#include <stdio.h>
        #include "model.h"
        int main(void) { printf("%d", MODEL_N_INPUTS * MODEL_FIXED_POINT); return 0; }""")
    for inputs in (2, 3):
        random_model(0, inputs).save(tmp_path / "model.json")
        call("cmake", "-B", "build", cwd=tmp_path)
        call("cmake", "--build", "build", cwd=tmp_path)
        assert call(tmp_path / "build/app") == str(inputs)


@pytest.fixture
def library(run, tmp_path):
    def export(model, *options):
        model.save(tmp_path / "flow meter.json")
        folder = tmp_path / "libraries/flow_meter"
        folder.parent.mkdir()
        result = run("export", tmp_path / "flow meter.json", "--arduino", *options, "-o", folder)
        assert result.code == 0, result.err
        return folder

    return export


@pytest.mark.parametrize(
    ("model", "options"),
    [(random_model(0), []), (random_plant(0, {"u": [0, 1], "y": [1]}), ["--fixed"])],
    ids=["float", "integer with lags"],
)
def test_arduino_builds_the_library_example(library, tmp_path, model, options):
    require_tools("arduino-builder")
    folder = library(model, *options)
    [sketch] = folder.glob("examples/*/*.ino")
    (tmp_path / "build").mkdir()
    paths = ["-libraries", folder.parent, "-build-path", tmp_path / "build"]
    output = call(*ARDUINO_BUILDER.split(), *paths, sketch)
    assert "Sketch uses" in output
    assert "flow_meter" not in output  # no warning about the library or its manifest


def test_platformio_accepts_the_manifest(library):
    """Its parser and schema, as `pio pkg pack` uses them; a build would download a toolchain."""
    script = """import json, sys
from platformio.package.manifest.parser import ManifestParserFactory
from platformio.package.manifest.schema import ManifestSchema
parsed = ManifestParserFactory.new_from_dir(sys.argv[1]).as_dict()
assert "license" not in parsed  # the schema would look that up online
print(json.dumps(ManifestSchema().load_manifest(parsed)))"""
    manifest = json.loads(call(outside_tool("bin/python"), "-c", script, library(random_model(0))))
    assert (manifest["name"], manifest["frameworks"]) == ("flow_meter", ["arduino"])
    assert (manifest["headers"], manifest["platforms"]) == (["flow_meter.h"], ["*"])
    assert len(manifest["examples"]) == 1
