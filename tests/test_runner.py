"""The runners return what a header computes, and measure what it really costs."""

import numpy as np
import pytest
from toolchains import require_target

from rbfpso.errors import RbfpsoError
from rbfpso.exporters.verify import CHIPS, Runner
from rbfpso.exporters.verify.tools import RunError

TARGETS = ["host", *CHIPS]


def runner(target, body, before="", **options):
    require_target(target)
    header = f"""#include <stdint.h>
        #define M_N_OUTPUTS 1
        {before}
        static inline int m_predict(const float *x, float *y) {{ {body} return 1; }}
        static inline int m_predict_q(const int32_t *x, int32_t *y) {{ y[0] = ~x[1]; return -2; }}
        """
    return Runner(header, target, **options)


def cost(chip, body, before=""):
    return runner(chip, body, before).predict(np.ones((3, 2))).cost


@pytest.mark.parametrize("target", TARGETS)
def test_values_cross_bit_for_bit(target):
    x = np.float32([[0, 3e-7], [0, -0.0], [0, np.inf], [0, 1e-45]])
    copy = runner(target, "y[0] = x[1];")
    run = copy.predict(x)
    assert run.y.tobytes() == x[:, 1].tobytes()
    assert run.status.tolist() == [1] * 4
    run = copy.predict([[0, 2**31 - 1], [0, 5]])
    assert (run.y.tolist(), run.status.tolist()) == ([[-(2**31)], [-6]], [-2, -2])


def test_more_rows_than_the_flash_holds():
    x = np.arange(6000 * 2).reshape(-1, 2)
    np.testing.assert_array_equal(runner("avr", "").predict(x).y[:, 0], ~x[:, 1])


@pytest.mark.parametrize("chip", CHIPS)
def test_costs_are_exact(chip):
    empty = cost(chip, "")
    nops = cost(chip, '__asm__ volatile(".rept 1000\\nnop\\n.endr");')
    assert (nops.counts - empty.counts).tolist() == [1000] * 3
    assert nops.flash - empty.flash == 2000
    assert (empty.ram, empty.unit) == (0, "cycles" if chip == "avr" else "instructions")
    memory = cost(chip, "volatile char a[200]; a[0] = kept[9];", "static volatile char kept[64];")
    assert memory.ram == 64
    assert 196 <= memory.stack - empty.stack <= 216


@pytest.mark.parametrize(
    ("chip", "code", "cycles"),
    [
        ("cortex-m0", "nop", 1),
        ("cortex-m0", "ldr r3, [sp]", 2),
        ("cortex-m0", "push {r2, r3}; pop {r2, r3}", 6),
        ("cortex-m0", "b 1f; nop; 1:", 3),
        ("cortex-m0", "cmp r3, r3; bne 1f; nop; 1:", 3),
        ("cortex-m4f", "udiv r3, r2, r2", 12),
        ("cortex-m4f", "ldr r2, [sp]; ldr r3, [sp]; nop", 4),
        ("cortex-m4f", "vdiv.f32 s0, s1, s2; nop", 15),
        ("cortex-m4f", "vfma.f32 s0, s1, s2; vadd.f32 s3, s0, s0; nop", 6),
        ("cortex-m4f", "vmul.f32 s0, s1, s2; vfma.f32 s0, s1, s2; nop", 5),
        ("cortex-m4f", "mov r3, sp; ldr r2, [r3]; nop", 5),
        ("cortex-m4f", "vldmia sp, {s0-s3}", 5),
        ("cortex-m4f", "vpush {d0-d1}; vpop {d0-d1}", 10),
    ],
)
def test_cycles_on_arm_follow_the_manuals(chip, code, cycles):
    """Rows that are alike but for 10 repeats of `code`, which only the second executes."""
    block = f'__asm__ volatile(".rept 10; {code}; .endr" ::: "r2", "r3");'
    traced = runner(chip, f"if (((const int32_t *)x)[0]) {block}", cycles=True)
    without, repeated = (traced.predict([[x, 0.0]]).cost.cycles for x in (0.0, 1.0))
    assert round((repeated - without) / 10) == cycles


def test_the_slow_multiplier_adds_31_cycles_to_each_product():
    block = (
        '__asm__ volatile(".syntax unified; .rept 10; muls r2, r3; .endr" ::: "r2", "r3", "cc");'
    )
    spent = runner("cortex-m0", block, cycles=True).predict([[0.0, 0.0]]).cost
    assert (spent.row_slow_cycles - spent.row_cycles).tolist() == [310]


def test_cycles_count_past_the_16_bit_timer():
    counts = cost("avr", "__builtin_avr_delay_cycles(200000);").counts
    assert np.abs(counts / 200_000 - 1).max() < 0.002


@pytest.mark.parametrize("target", ["host", "cortex-m0", "rv32"])
def test_a_crash_is_reported(target):
    with pytest.raises(RunError, match="failed"):
        runner(target, "__builtin_trap();").predict(np.ones((1, 2)))


def test_flags_reach_the_compiler():
    flags = ["-fsanitize=undefined", "-fno-sanitize-recover=all"]
    with pytest.raises(RunError, match="shift exponent"):
        runner("host", "y[0] = 1 << (int)x[0];", flags=flags).predict([[40.0, 0.0]])


@pytest.mark.parametrize(
    ("body", "before"),
    [
        ("y[0] = a[(int)x[0]];", "static const float a[3000] = {1};"),
        ("volatile char a[2000]; for (int i = 0; i < 2000; i += 9) a[i] = 0;", ""),
    ],
    ids=["tables", "stack"],
)
def test_too_big_for_the_chip(body, before):
    with pytest.raises(RbfpsoError, match="does not fit"):
        cost("avr", body, before)


def test_a_missing_tool_gets_its_install_command(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(RbfpsoError, match=r"no working avr-gcc.* apt install gcc-avr avr-libc"):
        Runner("", "avr")
