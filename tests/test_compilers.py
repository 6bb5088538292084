"""verify works with whichever C compiler a machine has, and says what it lacks."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from networks import random_model
from toolchains import require_package, require_target, require_tools

from rbfpso.exporters import to_c
from rbfpso.exporters.verify import tools
from rbfpso.exporters.verify.targets import TARGETS

MODEL = random_model(0, 2, 3)

# It takes only options that Microsoft documents for cl, and has a real compiler do the work.
MOCK_CL = """#!/bin/sh
export PATH='{path}'
for word; do
    shift
    case $word in
    -nologo) ;;
    -Od) set -- "$@" -O0 ;;
    -Fo?*.obj | -Fe?*.exe) set -- "$@" -o "${{word#???}}" ;;
    -O[12] | -c | -w | -D?* | [!-]*.c | [!-]*.obj) set -- "$@" "$word" ;;
    *) echo "cl : Command line error : $word"; exit 2 ;;
    esac
done
exec cc "$@"
"""


@pytest.fixture
def machine(run, tmp_path, monkeypatch):
    """Runs verify with only tmp_path on the PATH, and with or without pip's ziglang."""
    monkeypatch.chdir(tmp_path)
    MODEL.save("model.json")

    def verify(*options, zig=False, cc=""):
        monkeypatch.setenv("PATH", str(tmp_path))
        monkeypatch.setenv("CC", cc)
        if not zig:
            monkeypatch.setitem(sys.modules, "ziglang", None)
        result = run("verify", "model.json", "--json", *options)
        result.report = json.loads(result.out)
        result.exports = {check["export"] for check in result.report["checks"]}
        return result

    return verify


def install(path, script):
    path.parent.mkdir(exist_ok=True)
    path.write_text(script.format(path=os.environ["PATH"]))
    path.chmod(0o755)


def test_without_a_compiler_the_rest_is_checked(machine):
    result = machine()
    assert (result.code, result.err.count("\n"), result.report["passed"]) == (2, 1, False)
    assert result.exports == {"C header", "ONNX"}
    [omission] = result.report["not_checked"]
    assert omission["export"] == "float C on host"
    assert "pip install ziglang" in omission["reason"]


@pytest.mark.parametrize(
    ("system", "advice"),
    [("linux", "apt install gcc"), ("darwin", "xcode-select"), ("win32", "Developer Command")],
)
def test_advice_is_for_this_system(monkeypatch, system, advice):
    monkeypatch.setattr(sys, "platform", system)
    assert advice in str(TARGETS["host"].missing("none"))


def test_msvc_is_found_behind_a_cc_that_does_not_work(machine, tmp_path):
    require_tools("cc")
    install(tmp_path / "cl", MOCK_CL)
    install(tmp_path / "cc", "#!/bin/sh\nexit 1\n")
    result = machine("-O0")
    assert (result.code, "float C on host" in result.exports) == (0, True)


def test_cc_may_be_a_path_with_spaces_and_is_never_passed_over(machine, tmp_path):
    require_tools("cc")
    for folder in (tmp_path, tmp_path / "Program Files"):
        install(folder / "cl", MOCK_CL)
    assert machine(cc="Program Files/cl").code == 0
    assert "nonesuch cannot build" in machine(cc="nonesuch").err


def test_windows_splits_cc_by_its_own_rules(monkeypatch):
    monkeypatch.setattr(tools, "WINDOWS", True)
    command = tools.split_command(r'"C:\Program Files\LLVM\bin\clang.exe" -I C:\Users\o' + "'neil")
    assert command == (r"C:\Program Files\LLVM\bin\clang.exe", "-I", r"C:\Users\o'neil")
    assert "-lm" not in tools.Compiler(command).linking("program.exe")
    assert tools.Compiler((r"C:\VC\bin\CL.EXE",)).msvc


@pytest.mark.parametrize("level", ["0", "s", "fast"])
def test_clang_cl_takes_the_options_for_msvc(tmp_path, level):
    require_tools("clang")
    (tmp_path / "a.c").write_text(to_c(MODEL) + "int a(void) { return model_self_test(); }\n")
    command = tools.Compiler(("clang", "--driver-mode=cl")).compiling("a.c", level, "-W4", "-WX")
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert (tmp_path / "a.c.obj").exists()


def test_ziglang_alone_checks_the_host_and_builds_for_a_chip(machine):
    require_package("ziglang")
    result = machine("--fixed", "--mcu", "cortex-m0", zig=True)
    assert "integer C on host" in result.exports
    [omission] = result.report["not_checked"]
    assert "B of flash, but qemu-system-arm is not installed" in omission["reason"]


def test_ziglang_and_qemu_check_a_chip(machine, tmp_path):
    require_package("ziglang")
    require_target("cortex-m0")
    (tmp_path / "qemu-system-arm").symlink_to(shutil.which("qemu-system-arm"))
    result = machine("--fixed", "--mcu", "cortex-m0", zig=True)
    assert result.code == 0, result.out
    [use] = result.report["usage"]
    assert 0 < use["mean"] < use["cycles"]
