"""The machines that a header can be run on, and the tools that each needs."""

import os
import shlex
import shutil
from dataclasses import dataclass, replace

from rbfpso.errors import RbfpsoError


@dataclass(frozen=True)
class Target:
    """A compiler and, for a chip, an emulator, each as the start of a command line."""

    name: str
    compiler: str
    port: str  # the file in templates/verify/ that fits the harness to this machine
    packages: str  # Debian's and Ubuntu's
    link: str = ""
    emulator: str = ""
    flash: int = 0  # bytes that the program and its script may fill
    ram: int = 16 << 10
    counts: str = "instructions"
    stack_pointer: str = ""  # C that sets `top` to just above the first free byte of the stack

    @property
    def size_tool(self) -> str:
        return self.compiler.split()[0].removesuffix("gcc") + "size"

    def require_tools(self) -> None:
        """Refuse, with the command that installs it, if a tool is missing."""
        for command in filter(None, (self.compiler, self.emulator)):
            tool = shlex.split(command)[0]
            if not shutil.which(tool):
                raise self.missing(tool)

    def too_small(self) -> RbfpsoError:
        return RbfpsoError(
            f"the model, with its test program, does not fit the emulated {self.name}"
        )

    def missing(self, what: str) -> RbfpsoError:
        return RbfpsoError(
            f"{what} is not installed; on Debian or Ubuntu: sudo apt install {self.packages}"
        )


_QEMU = "-display none -monitor none -serial none -nic none -semihosting-config enable=on"


def _cortex_m(name: str, cpu: str, board: str, clock_mhz: int, flash: int) -> Target:
    return Target(
        name=name,
        compiler=f"arm-none-eabi-gcc -mthumb {cpu} --specs=nano.specs",
        port="cortex_m.c",
        packages="gcc-arm-none-eabi libnewlib-arm-none-eabi qemu-system-arm",
        link=f"-DCLOCK_MHZ={clock_mhz} -nostartfiles "
        "-Wl,-e,reset,--section-start=.vectors=0,-Ttext=0x100,-Tdata=0x20000000",
        emulator=f"qemu-system-arm -M {board} {_QEMU} -icount shift=7 -kernel",
        flash=flash,
        stack_pointer='__asm__ volatile("mov %0, sp" : "=r"(top))',
    )


_CHIPS = (
    _cortex_m("cortex-m0", "-mcpu=cortex-m0", "microbit", 16, 255 << 10),
    _cortex_m(
        "cortex-m4f",
        "-mcpu=cortex-m4 -mfpu=fpv4-sp-d16 -mfloat-abi=hard",
        "mps2-an386",
        25,
        4000 << 10,
    ),
    Target(
        name="rv32",
        compiler="riscv64-unknown-elf-gcc -march=rv32imac -mabi=ilp32 --specs=picolibc.specs",
        port="rv32.c",
        packages="gcc-riscv64-unknown-elf picolibc-riscv64-unknown-elf qemu-system-misc",
        link="--oslib=semihost --crt0=semihost -Wl,--defsym=__flash=0x80000000,"
        "--defsym=__flash_size=0x400000,--defsym=__ram=0x80400000,--defsym=__ram_size=0x10000",
        emulator=f"qemu-system-riscv32 -M virt -bios none {_QEMU} -icount shift=0 -kernel",
        flash=4000 << 10,
        stack_pointer='__asm__ volatile("mv %0, sp" : "=r"(top))',
    ),
    Target(
        name="avr",
        compiler="avr-gcc -mmcu=atmega328p",
        port="avr.c",
        packages="gcc-avr avr-libc simavr",
        emulator="simavr -m atmega328p -f 16000000",
        flash=32 << 10,
        ram=2 << 10,
        counts="cycles",
        stack_pointer='__asm__ volatile("in %A0, __SP_L__\\nin %B0, __SP_H__" : "=r"(top)); top++',
    ),
)
CHIPS = {chip.name: chip for chip in _CHIPS}


def find_target(name: str, compiler: str | None = None) -> Target:
    """A chip, or "host", whose compiler is $CC or else the first of cc, gcc and clang found."""
    if name == "host":
        found = next(filter(shutil.which, ("cc", "gcc", "clang")), "cc")
        target = Target(name, os.environ.get("CC") or found, "host.c", "gcc libc6-dev")
    else:
        target = CHIPS[name]
    target = replace(target, compiler=compiler or target.compiler)
    target.require_tools()
    return target
