"""The header as source code: warnings, linkage, names, checkers and its exact text."""

import os
import re
import subprocess
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest
from headers import (
    every_new_stage,
    every_stage,
    fine_decimals,
    the_mean,
    two_output_plant,
    with_names,
    with_own_error,
)
from hypothesis import given
from hypothesis import strategies as st
from networks import curved_model, random_model, random_plant, random_rows
from plants_with_states import typical_observed_model
from test_units import trained
from toolchains import require_tools

import rbfpso
from rbfpso.exporters import to_arduino, to_c, to_source
from rbfpso.exporters.c.names import index_macros, prefix, quoted
from rbfpso.exporters.equations import lines
from rbfpso.exporters.verify import Runner
from rbfpso.model import Output, Pin, Report
from rbfpso.model.record import fingerprint
from rbfpso.model.report import Source

FIXTURES = Path(__file__).parent / "fixtures"
STRICT = "-Wall -Wextra -Wpedantic -Wconversion -Wshadow -Wdouble-promotion -Werror".split()  # noqa: SIM905
M4F = "-std=c99 -mthumb -mcpu=cortex-m4 -mfloat-abi=hard -mfpu=fpv4-sp-d16 -ffreestanding"
BUILDS = {
    "gcc": "gcc -std=c99",
    "g++": "g++ -std=c++11 -x c++",
    "clang": "clang -std=c99",
    "clang++": "clang -std=c++11 -x c++",
    "cortex-m0": "arm-none-eabi-gcc -std=c99 -mthumb -mcpu=cortex-m0 -ffreestanding",
    "cortex-m4f": f"arm-none-eabi-gcc {M4F}",
    "cortex-m4f clang": f"clang --target=arm-none-eabi {M4F}",
    "avr": "avr-gcc -std=c99 -mmcu=atmega328p",
    "avr++": "avr-g++ -std=c++11 -x c++ -mmcu=atmega328p",
}
HOSTILE = [
    "*/ #error",
    "back\\",
    "??/",
    "int",
    "°C é 温度",
    "a b",
    "A-B",
    "a_b_decimals",
    "/*\n//",
    "x" * 300,
]


@cache
def headers():
    """One of each kind, by name."""
    models = {
        "dense": with_own_error(random_model(0)),
        "stages": every_stage(),
        "compact": every_new_stage(),
        "mean": the_mean(),
        "logs": with_own_error(random_model(0, 1, 3, logs=True)),
        "plant": two_output_plant(),
        "series": random_plant(3, {"y": [1, 6]}, nodes=2),
        "states": typical_observed_model(0),
        "observed": typical_observed_model(1),
        "filter": random_plant(4, {"u": [0]}, nodes=1),
        "curve": with_own_error(curved_model("uneven")),
        "curves": with_own_error(curved_model("bent_inputs")),
        "angle": with_own_error(curved_model("angle_and_input")),
        "phase": with_own_error(curved_model("sine_and_cosine")),
        "units": trained(),
        "hostile": with_names(random_model(0, len(HOSTILE) - 2, 3, 2), HOSTILE[2:], HOSTILE[:2]),
    }
    texts = {}
    for name, model in models.items():
        texts[name] = to_c(model, name)
        texts[f"{name}_i"] = to_c(model, f"{name}_i", fixed=True, decimals=fine_decimals(model))
    texts["table"] = to_c(models["curve"], "table", table=True)
    flat = with_own_error(random_model(0, 2, 3))
    texts["table_i"] = to_c(flat, "table_i", table=True, fixed=True, decimals=fine_decimals(flat))
    return texts


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """Every header, included twice in one source file, and again in a second."""
    folder, texts = tmp_path_factory.mktemp("headers"), headers()
    includes = "".join(f'#include "{name}.h"\n' for name in texts)
    for name, text in texts.items():
        (folder / f"{name}.h").write_text(text, encoding="ascii")
    calls = " + ".join(f"{name}_self_test()" for name in texts)
    (folder / "main.c").write_text(f"{includes}{includes}int main(void) {{ return {calls}; }}\n")
    (folder / "second.c").write_text(f"{includes}int other(void) {{ return dense_self_test(); }}\n")
    return folder


def tool(folder, *command):
    require_tools(command[0])
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


@pytest.mark.parametrize("build", BUILDS)
def test_no_compiler_warns(project, build):
    assert tool(project, *BUILDS[build].split(), *STRICT, "-O2", "-c", "main.c") == ""


def test_many_models_link_from_two_files_with_no_library_or_writable_data(project):
    tool(project, "gcc", "-c", "-fno-stack-protector", "main.c", "second.c")
    tool(project, "gcc", "main.o", "second.o", "-o", "program")
    tool(project, str(project / "program"))
    symbols = re.findall(r"(\w) (\S+)$", tool(project, "nm", "main.o"), re.MULTILINE)
    assert [name for kind, name in symbols if kind not in "tr"] == ["main"]


def test_every_name_has_the_prefix():
    for name, text in headers().items():
        code = re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL)
        defined = re.findall(
            r"^(?:#define|(?:static|\w+_INLINE) [\w ]+|}) (\w+)", code, re.MULTILINE
        )
        assert len(defined) > 20
        assert all(word.lower().startswith(f"{name}_") for word in defined)
        assert not re.search(r"\bdouble\b", code)
        assert "int8_t" not in code or "_TABLE 1" in code  # a C2000 has no 8-bit type


@pytest.mark.parametrize("claim", ["__CC_ARM", "__TI_COMPILER_VERSION__", "__IAR_SYSTEMS_ICC__"])
@pytest.mark.parametrize("build", ["cortex-m0", "cortex-m4f", "avr"])
def test_a_compiler_that_only_claims_to_be_gnu_sees_no_extension(project, build, claim):
    def extensions(*flags):
        text = tool(project, *BUILDS[build].split(), *flags, "-O2", "-E", "main.c")
        ours = "".join(re.findall(r'^# \d+ "\w+\.h"[ \d]*\n((?:(?!# ).*\n)*)', text, re.MULTILINE))
        ours = re.sub(r'__asm__ __volatile__ \( "lpm', "", ours)  # avr-libc's own
        return set(re.findall(r"__asm__|__builtin_\w+|always_inline|noinline", ours))

    assert "always_inline" in extensions()
    assert not extensions(f"-D{claim}")


@pytest.mark.parametrize("build", ["gcc", "clang"])
@pytest.mark.parametrize("fixed", [False, True])
def test_a_pair_links_from_cpp_and_exports_only_its_calls(tmp_path, build, fixed):
    model = every_new_stage()
    texts = to_source(model, "pair", fixed=fixed, decimals=fine_decimals(model) if fixed else None)
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "main.cpp").write_text('#include "pair.h"\nint main() { return pair_self_test(); }')
    tool(tmp_path, *BUILDS[build].split(), *STRICT, "-Wmissing-prototypes", "-c", "pair.c")
    tool(tmp_path, "g++", "main.cpp", "pair.o", "-o", "program")
    tool(tmp_path, str(tmp_path / "program"))
    calls = {"predict", "self_test", *(["predict_q"] if fixed else ["jacobian", "std"])}
    assert set(re.findall(r" T pair_(\w+)", tool(tmp_path, "nm", "pair.o"))) == calls


def test_the_header_states_its_origin_errors_and_ranges():
    model = random_model(0, 1, 2)
    output = replace(model.outputs[0], rmse=0.1, max_error=0.75, worst_error=0.5)
    report = Report(errors={"training": (0.125,), "validation": (0.25,)})
    text = to_c(replace(model, outputs=(output,), report=report))
    banner = text.split("*/")[0]
    for fact in (version("rbfpso"), "0.125 in training", "0.25 in validation", "error 0.75"):
        assert fact in banner
    ends = re.findall(r"#define MODEL_M(?:IN|AX)_IN_X1 \((\S+)f\)", text)
    assert tuple(np.array(ends, np.float32).tolist()) == model.inputs[0].range
    assert f"MODEL_FINGERPRINT 0x{fingerprint(model):08X}" in text


def test_the_header_opens_with_its_data_equations_and_promises():
    model = random_model(0, 2, 2)
    promised = {"increasing": ("x1",), "bounds": (None, 9e9), "pins": (Pin((0.0, None), 1.5),)}
    report = Report(sources=(Source("rig 7.csv", "ab" * 32),))
    model = replace(model, outputs=(replace(model.outputs[0], **promised),), report=report)
    banner = to_c(model).split("*/")[0]
    facts = ["7.csv", "ab" * 32, *lines(model, 95), 'never falls as "x1" rises', "at most 9e+09"]
    places = [banner.index(fact) for fact in [*facts, '1.5 where "x1" is 0']]
    assert places == sorted(places)


def test_a_prediction_needs_nothing_from_the_slopes_bars_or_self_test():
    require_tools("cc")
    model = every_new_stage()
    whole = to_c(model)
    first = whole[: whole.index("/* ---- Further calls")] + "#endif\n"
    assert len(first) < 0.7 * len(whole)
    x = random_rows(model, 5).astype(np.float32)
    np.testing.assert_array_equal(Runner(first).predict(x).y, Runner(whole).predict(x).y)


def test_the_fingerprint_is_of_what_the_model_computes(tmp_path):
    model = every_new_stage()
    model.save(tmp_path / "model.json")
    same = [rbfpso.load(tmp_path / "model.json"), with_own_error(model, 0.5)]
    same.append(replace(model, report=Report(method="other")))
    assert {fingerprint(other) for other in same} == {fingerprint(model)}
    network, (first, last) = model.network, model.outputs
    changed = [
        replace(model, network=replace(network, bell="gaussian")),
        replace(model, network=replace(network, coefficients=network.coefficients * 1.000001)),
        replace(model, inputs=tuple(column.for_degree(9) for column in model.inputs)),
        replace(model, outputs=(first, replace(last, bounds=(None, None)))),
    ]
    assert len({fingerprint(other) for other in (model, *changed)}) == 5


@pytest.mark.parametrize("size", [3e-12, 2e-5, 1.0, 4e4, 7e12])
def test_the_sketch_prints_enough_digits(size):
    output = Output.standardising("y", np.linspace(size, 2 * size, 9))
    files = to_arduino(replace(random_model(0, 1, 2), outputs=(output,)))
    sketch = next(text for path, text in files.items() if path.suffix == ".ino")
    unit, digits = re.search(r"OUT_Y\](?: / (\S+)f)?, (\d+)\)", sketch).groups()
    shown = size / float(unit or 1)
    assert 10.0 ** -int(digits) <= 1e-4 * shown
    assert 2 * shown < 4e9  # past this, Serial.print gives "ovf"


@pytest.mark.parametrize(
    "name",
    [
        "compact",
        "compact_i",
        "dense_i",
        "plant",
        "plant_i",
        "states",
        "states_i",
        "observed_i",
        "curve_i",
        "phase",
        "phase_i",
        "units",
        "units_i",
        "table_i",
    ],
)
def test_cppcheck_finds_only_the_listed_deviations(project, name):
    (project / "check.c").write_text(f'#include "{name}.h"\n')
    options = ["-q", "--enable=warning,style,performance,portability", "--template={id}"]
    found = set(
        tool(project, "cppcheck", *options, "--std=c99", "--addon=misra", "check.c").split()
    )
    listed = re.findall(r"(\d+\.\d+) \(", (project / f"{name}.h").read_text().split("*/")[0])
    assert "misra-c2012-19.2" in found  # so the addon did run
    assert found <= {f"misra-c2012-{rule}" for rule in listed}


def test_clashing_names_get_distinct_macros():
    model = with_names(random_model(0, 5, 3), ["a b", "A-B", "a_b_decimals", "温度", "é"], ["a b"])
    macros = index_macros(model)
    assert macros.inputs == ["IN_A_B", "IN_A_B_2", "IN_A_B_DECIMALS_2", "IN_3", "IN_E"]
    assert macros.outputs == ["OUT_A_B"]


def test_an_output_cannot_take_the_name_of_a_status():
    model = with_names(random_model(0, 1, 3), ["x"], ["of range"])
    assert index_macros(model).outputs == ["OUT_OF_RANGE_2"]


@given(st.text() | st.text("*/?\\_9 a"))
def test_any_text_makes_an_identifier_and_stays_inside_a_comment(text):
    assert re.fullmatch(r"[A-Za-z][A-Za-z0-9]*(_[A-Za-z0-9]+)*", prefix(text))
    assert re.fullmatch(r'"[ -~]*"', quoted(text))
    assert not re.search(r"\*/|/\*|//|\?\?", quoted(text))


@pytest.mark.parametrize(
    ("golden", "model", "options"),
    [
        ("float.h", "version1_every_stage.json", {}),
        ("fixed.h", "version1_lags.json", {"fixed": True, "decimals": {"power": 1, "temp": 2}}),
    ],
)
def test_the_text_is_as_reviewed(golden, model, options):
    """After a deliberate change, run with RBFPSO_UPDATE_GOLDEN=1 and read the difference."""
    text = to_c(rbfpso.load(FIXTURES / model), **options)
    text = text.replace(f"rbfpso {version('rbfpso')}", "rbfpso VERSION")
    if os.environ.get("RBFPSO_UPDATE_GOLDEN"):
        (FIXTURES / golden).write_text(text)
    assert text == (FIXTURES / golden).read_text()
