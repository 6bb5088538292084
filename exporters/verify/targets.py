"""The machines that a header can be run on, and the tools that each needs."""

import os
import shutil
import sys
from dataclasses import dataclass, replace

from rbfpso.exporters.verify.cycles import CORTEX_M0, CORTEX_M4, Timings
from rbfpso.exporters.verify.tools import Compiler, MissingTool, split_command, working, zig_cc

_IN_WSL = "run rbfpso in WSL, where Debian's packages have it"


@dataclass(frozen=True)
class Target:
    """Compilers and emulators are the starts of command lines."""

    name: str
    port: str  # the file in templates/verify/ that fits the harness to this machine
    compilers: tuple[str, ...]
    debian: str  # the packages that have its tools
    macos: str  # how to install them there
    windows: str = _IN_WSL
    zig: str | None = None  # the options with which zig stands in for the compilers, if it can
    link: str = ""
    emulator: str = ""
    flash: int = 4000 << 10  # bytes that the program and its script may fill
    ram: int = 16 << 10
    counts: str = "instructions"
    stack_pointer: str = ""  # C that sets `top` to just above the first free byte of the stack
    timings: Timings | None = None

    def find_compiler(self, chosen: str | None = None) -> Compiler:
        """`chosen`, or on the host $CC; without either, the first that works."""
        chosen = chosen or (None if self.emulator else os.environ.get("CC"))
        commands = [split_command(text) for text in ([chosen] if chosen else self.compilers)]
        tool = self.compilers[0].split()[0] if self.emulator else "C compiler"
        problem = f"{chosen} cannot build a C program" if chosen else f"there is no working {tool}"
        if not chosen and self.zig is not None:
            commands.append(zig_cc(*self.zig.split()))
            problem += " (pip install ziglang gives one)"
        if compiler := working(commands, hosted=not self.emulator):
            return compiler
        raise self.missing(problem)

    def require_emulator(self) -> None:
        if self.emulator and not shutil.which(tool := self.emulator.split()[0]):
            raise self.missing(f"{tool} is not installed")

    def missing(self, problem: str) -> MissingTool:
        linux = f"on Debian or Ubuntu: sudo apt install {self.debian}"
        advice = {"darwin": self.macos, "win32": self.windows}.get(sys.platform, linux)
        return MissingTool(f"{problem}; {advice}")


_QEMU = "-display none -monitor none -serial none -nic none -semihosting-config enable=on"
_ARM_GCC = "arm-none-eabi-gcc -mthumb --specs=nano.specs"
_ARM_ZIG = "-fno-sanitize=undefined -fomit-frame-pointer -fno-unwind-tables"
_ARM_LINK = "-nostartfiles -Wl,-e,reset -Wl,-T,cortex_m.ld"

_HOST = Target(
    name="host",
    port="host.c",
    compilers=("cc", "gcc", "clang", "cl", "clang-cl"),
    debian="gcc libc6-dev",
    macos="xcode-select --install",
    windows="use Visual Studio's Developer Command Prompt, or add MinGW's gcc to PATH",
    zig="",
)
_M0 = Target(
    name="cortex-m0",
    port="cortex_m.c",
    compilers=(f"{_ARM_GCC} -mcpu=cortex-m0",),
    debian="gcc-arm-none-eabi libnewlib-arm-none-eabi qemu-system-arm",
    macos="brew install gcc-arm-embedded qemu",
    windows="winget install SoftwareFreedomConservancy.QEMU, and add its folder to PATH",
    zig=f"-target thumb-freestanding-eabi -mcpu=cortex_m0 {_ARM_ZIG}",
    link=f"-DCLOCK_MHZ=16 {_ARM_LINK}",
    emulator=f"qemu-system-arm -M microbit {_QEMU} -icount shift=7 -kernel",
    flash=255 << 10,
    stack_pointer='__asm__ volatile("mov %0, sp" : "=r"(top))',
    timings=CORTEX_M0,
)
_M4F = replace(
    _M0,
    name="cortex-m4f",
    compilers=(f"{_ARM_GCC} -mcpu=cortex-m4 -mfpu=fpv4-sp-d16 -mfloat-abi=hard",),
    zig=f"-target thumb-freestanding-eabihf -mcpu=cortex_m4+vfp4d16sp {_ARM_ZIG}",
    link=f"-DCLOCK_MHZ=25 {_ARM_LINK}",
    emulator=f"qemu-system-arm -M mps2-an386 {_QEMU} -icount shift=7 -kernel",
    flash=4000 << 10,
    timings=CORTEX_M4,
)
_RV32 = Target(
    name="rv32",
    port="rv32.c",
    compilers=("riscv64-unknown-elf-gcc -march=rv32imac -mabi=ilp32 --specs=picolibc.specs",),
    debian="gcc-riscv64-unknown-elf picolibc-riscv64-unknown-elf qemu-system-misc",
    macos="it needs picolibc, so run rbfpso in a Debian container",
    link="--oslib=semihost --crt0=semihost -Wl,--defsym=__flash=0x80000000,"
    "--defsym=__flash_size=0x400000,--defsym=__ram=0x80400000,--defsym=__ram_size=0x10000",
    emulator=f"qemu-system-riscv32 -M virt -bios none {_QEMU} -icount shift=0 -kernel",
    stack_pointer='__asm__ volatile("mv %0, sp" : "=r"(top))',
)
_AVR = Target(
    name="avr",
    port="avr.c",
    compilers=("avr-gcc -mmcu=atmega328p",),
    debian="gcc-avr avr-libc simavr",
    macos="brew tap osx-cross/avr && brew install avr-gcc simavr",
    emulator="simavr -m atmega328p -f 16000000",
    flash=32 << 10,
    ram=2 << 10,
    counts="cycles",
    stack_pointer='__asm__ volatile("in %A0, __SP_L__\\nin %B0, __SP_H__" : "=r"(top)); top++',
)
CHIPS = {chip.name: chip for chip in (_M0, _M4F, _RV32, _AVR)}
TARGETS = {"host": _HOST, **CHIPS}
