"""A .h and a .c link as a pair, and Zephyr's and ESP-IDF's build rules accept their wrappers."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
from networks import random_model
from toolchains import outside_tool, require_target, require_tools

MODEL = random_model(0, 2, 3)
MAIN = '#include "flow_meter.h"\nint main(void) { return flow_meter_self_test(); }\n'

# What each build system's documentation says that its commands do.
ZEPHYR = """
add_library(zephyr_interface INTERFACE)
target_link_libraries(app zephyr_interface)
function(zephyr_include_directories folder)
  target_include_directories(zephyr_interface INTERFACE ${CMAKE_CURRENT_SOURCE_DIR}/${folder})
endfunction()
macro(zephyr_library_named name)
  set(ZEPHYR_CURRENT_LIBRARY ${name})
  add_library(${name} STATIC "")
  target_link_libraries(${name} PUBLIC zephyr_interface)
  target_link_libraries(app ${name})
endmacro()
function(zephyr_library_sources)
  target_sources(${ZEPHYR_CURRENT_LIBRARY} PRIVATE ${ARGN})
endfunction()
"""
ESP_IDF = """
function(idf_component_register)
  cmake_parse_arguments(GIVEN "" "" "SRCS;INCLUDE_DIRS" ${ARGN})
  add_library(component STATIC ${GIVEN_SRCS})
  target_include_directories(component PUBLIC ${GIVEN_INCLUDE_DIRS})
  target_link_libraries(app component)
endfunction()
"""


@pytest.fixture(autouse=True)
def export(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    MODEL.save("flow meter.json")

    def export(*options):
        result = run("export", "flow meter.json", *options)
        assert result.code == 0, result.err

    return export


def call(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def build_and_run(rules, folder):
    require_tools("cmake", "make", "cc")
    Path("main.c").write_text(MAIN)
    Path("CMakeLists.txt").write_text(f"""cmake_minimum_required(VERSION 3.18)
        project(app C)
        add_compile_options(-Wall -Wextra -Werror)
        add_executable(app main.c)
        {rules}
        add_subdirectory({folder})""")
    call("cmake", "-B", "build")
    call("cmake", "--build", "build")
    call("build/app")


def test_a_pair_is_a_library_for_any_language(export):
    require_tools("cc")
    export("--source")
    call("cc", "-shared", "-fPIC", "flow meter.c", "-o", "libflow.so")
    x, y = np.float32([column.offset for column in MODEL.inputs]), np.zeros(1, np.float32)
    library = np.ctypeslib.load_library("libflow.so", ".")
    assert library.flow_meter_predict(*map(np.ctypeslib.as_ctypes, (x, y))) == 0
    assert y == pytest.approx(MODEL.predict([x]), abs=1e-5 * MODEL.spans[0], rel=1e-6)


@pytest.mark.parametrize(
    ("option", "header", "source"),
    [
        ("--source", "flow meter.h", "flow meter.c"),
        ("--zephyr", "flow_meter/include/flow_meter.h", "flow_meter/flow_meter.c"),
    ],
)
def test_verify_checks_the_source_that_goes_with_a_header(export, run, option, header, source):
    require_target("host")
    export(option, "--fixed")
    verify = "verify", "flow meter.json", "--header", header
    assert run(*verify).code == 0
    text = Path(source).read_text()
    Path(source).write_text(text.replace("FLOW_METER_OUT_OF_RANGE", "FLOW_METER_OK"))
    assert run(*verify).code == 1
    Path(source).unlink()
    assert "only declares" in run(*verify).err


def test_a_zephyr_module_is_on_by_default_and_builds(export):
    export("--zephyr")
    script = """import json, kconfiglib, ruamel.yaml
module = ruamel.yaml.YAML().load(open("flow_meter/zephyr/module.yml"))
config = kconfiglib.Kconfig("flow_meter/" + module["build"]["kconfig"])
on = [symbol.name for symbol in config.unique_defined_syms if symbol.str_value == "y"]
print(json.dumps([module, on, config.warnings]))"""
    module, [symbol], warnings = json.loads(call(outside_tool("bin/python"), "-c", script))
    assert (set(module), set(module["build"])) == ({"name", "build"}, {"cmake", "kconfig"})
    assert not warnings
    build_and_run(f"{ZEPHYR}set(CONFIG_{symbol} y)", f"flow_meter/{module['build']['cmake']}")


def test_an_esp_idf_component_builds(export):
    export("--esp-idf", "--fixed")
    build_and_run(ESP_IDF, "flow_meter")


def test_the_component_manager_accepts_the_manifest(export):
    export("--esp-idf")
    script = """from idf_component_tools.manager import ManifestManager
manager = ManifestManager("flow_meter", "flow_meter")
print(manager.validation_errors, manager.manifest.version)"""
    assert call(outside_tool("bin/python"), "-c", script) == "[] 1.0.0\n"


def test_cmake_compiles_the_source_that_it_exports():
    require_tools("cmake", "make", "cc")
    Path("main.c").write_text(MAIN.replace("flow_meter.h", "flow meter.h"))
    Path("CMakeLists.txt").write_text(f"""cmake_minimum_required(VERSION 3.18)
        project(app C)
        include("{Path(__file__).parents[1]}/firmware_examples/cmake/rbfpso.cmake")
        add_executable(app main.c)
        rbfpso_add_model(app "flow meter.json" --source --fixed)""")
    call("cmake", "-B", "build")
    call("cmake", "--build", "build")
    call("build/app")


def test_platformio_finds_the_whole_header_where_libraries_share_a_folder(export):
    """A real build would download a toolchain, so this follows PlatformIO's rules for a library."""
    require_tools("cc")
    export("--arduino", "--zephyr", "--esp-idf")
    script = """import json
from platformio.package.manifest.parser import ManifestParserFactory
print(json.dumps(ManifestParserFactory.new_from_dir("flow_meter").as_dict().get("build", {})))"""
    build = json.loads(call(outside_tool("bin/python"), "-c", script))
    headers = Path("flow_meter", build.get("includeDir", "include"))
    sources = Path("flow_meter", build.get("srcDir", "src"))
    Path("main.c").write_text(MAIN)
    call("cc", "-I", headers, "-I", sources, "main.c", *sources.glob("*.c"), "-o", "app")
    call("./app")
