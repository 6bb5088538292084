"""rbfpso export: where files go, what is never replaced, and what is refused."""

import subprocess
import sys
from pathlib import Path

import pytest
from networks import random_model

import rbfpso
from rbfpso.exporters import to_c, to_onnx

LIBRARY = ["examples/Predict/Predict.ino", "library.json", "library.properties", "src/model.h"]
MODULE = [
    "include/model.h",
    "model.c",
    "zephyr/CMakeLists.txt",
    "zephyr/Kconfig",
    "zephyr/module.yml",
]
COMPONENT = ["CMakeLists.txt", "idf_component.yml", "include/model.h", "model.c"]


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random_model(0, 2, 3).save("model.json")
    return rbfpso.load("model.json")


def files(folder="."):
    found = filter(Path.is_file, Path(folder).rglob("*"))
    return sorted(path.relative_to(folder).as_posix() for path in found)


def test_files_go_beside_the_model_and_are_named_after_it(run, model):
    Path("fits").mkdir()
    model.save("fits/2nd fit.json")
    assert run("export", "--c", "--onnx", "fits/2nd fit.json").code == 0
    assert Path("fits/2nd fit.h").read_text() == to_c(model, "model_2nd_fit")
    assert Path("fits/2nd fit.onnx").read_bytes() == to_onnx(model).SerializeToString()


def test_options_reach_the_header(run, model):
    decimals = {"x1": 0, "x2": 1, "y1": -1}
    given = [word for name, d in decimals.items() for word in ("--decimals", f"{name}={d}")]
    result = run("export", "model.json", "--c", "--fixed", *given, "--name", "flow", "-o", "-")
    assert result.out == to_c(model, "flow", fixed=True, decimals=decimals)
    assert files() == ["model.json"]


@pytest.mark.parametrize(
    ("options", "written"),
    [
        ("--c -o out/a.h", ["a.h"]),
        ("--c -o out", ["model.h"]),
        ("--onnx -o out/new/", ["new/model.onnx"]),
        ("--c --source -o out/a.c", ["a.c", "a.h"]),
        ("--source --name other -o out", ["model.c", "model.h"]),
        ("--zephyr -o out", MODULE),
        ("--esp-idf -o out/mine", [f"mine/{path}" for path in COMPONENT]),
        ("--zephyr --esp-idf -o out", sorted({f"model/{path}" for path in MODULE + COMPONENT})),
        ("--arduino -o out", LIBRARY),
        ("--arduino -o out/mine", [f"mine/{path}" for path in LIBRARY]),
        ("--c --arduino -o out/all", ["all/model.h", *(f"all/model/{path}" for path in LIBRARY)]),
    ],
)
def test_output_is_a_file_or_a_folder_and_can_be_written_again(run, options, written):
    Path("out").mkdir()
    for _ in range(2):
        assert run("export", "model.json", *options.split()).code == 0
    assert files("out") == written


def test_a_library_goes_among_the_others_in_a_libraries_folder(run):
    Path("libraries/Servo").mkdir(parents=True)
    assert run("export", "model.json", "--arduino", "-o", "libraries").code == 0
    assert files("libraries/model") == LIBRARY


def test_a_component_goes_inside_an_empty_components_folder(run):
    Path("components").mkdir()
    assert run("export", "model.json", "--esp-idf", "-o", "components").code == 0
    assert files("components/model") == COMPONENT


def test_a_foreign_file_stops_every_format_until_forced(run, model):
    Path("model.h").write_text("/* mine; wraps rbfpso */\n")
    result = run("export", "--onnx", "--c", "model.json")
    assert result.code == 2
    assert "--force" in result.err
    assert files() == ["model.h", "model.json"]
    assert Path("model.h").read_text() == "/* mine; wraps rbfpso */\n"
    assert run("export", "--c", "--force", "model.json").code == 0
    assert Path("model.h").read_text() == to_c(model)


def test_a_failed_write_leaves_the_other_formats_unwritten(run):
    Path("model.onnx").mkdir()
    assert run("export", "--c", "--onnx", "model.json").code == 2
    assert files() == ["model.json"]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ("", "choose a format"),
        ("--onnx --fixed", "--fixed needs --c"),
        ("--c --decimals x1=2", "--decimals needs --fixed"),
        ("--c --stateful", "--stateful needs --onnx"),
        ("--c --bare", "--bare needs --onnx"),
        ("--onnx --table", "--table needs --c"),
        ("--source -o -", "one file"),
        ('--source -o a"b.h', "cannot include"),
        ("--c --onnx --stateful", "lags"),
        ("--c --fixed --decimals 2", "COL=D"),
        ("--c --fixed --decimals x1=two", "COL=D"),
        ("--c --fixed --decimals x1=1 --decimals x1=2", "two values"),
        ("--c --fixed --decimals nope=1", "no column is named 'nope'"),
        ("--c --force -o model.json", "also an input"),
        ("--c -o nowhere/model.h", "no folder"),
        ("--c --onnx -o -", "one file"),
    ],
)
def test_bad_usage_gets_one_line_and_writes_nothing(run, options, complaint):
    result = run("export", "model.json", *options.split())
    assert (result.code, result.err.count("\n")) == (2, 1)
    assert complaint in result.err
    assert files() == ["model.json"]


def test_a_header_needs_no_compiler_and_no_heavy_library():
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['onnx', 'scipy', 'numba', 'pandas']));"
        "from rbfpso.cli import main; main(['export', '--c', '--fixed', 'model.json'])"
    )
    subprocess.run([sys.executable, "-c", script], env={"PATH": ""}, check=True)
    assert files() == ["model.h", "model.json"]
