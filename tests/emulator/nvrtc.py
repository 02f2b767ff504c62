"""Compiling kernels for real cards. CuPy's compiler needs a driver, so NVRTC is called directly, with its flags."""

import re
from typing import NamedTuple

from cuda.bindings import nvrtc

CUPY_FLAGS = ("-ftz=true", "--device-as-default-execution-space")


class Report(NamedTuple):
    registers: int
    spilled_bytes: int
    stack_bytes: int  # arrays that did not stay in registers
    static_shared_bytes: int


def compile_kernels(source, names, options, capability):
    """The assembler's report on each of the named kernels."""
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
    for name in names:
        nvrtc.nvrtcAddNameExpression(program, name.encode())
    # A result from NVRTC's own cache would come without a report.
    flags = [*options, *CUPY_FLAGS, f"-arch=sm_{capability}", "--ptxas-options=-v", "--no-cache"]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), [flag.encode() for flag in flags])
    log = b" " * nvrtc.nvrtcGetProgramLogSize(program)[1]
    nvrtc.nvrtcGetProgramLog(program, log)
    if status != nvrtc.nvrtcResult.NVRTC_SUCCESS or b"warning" in log or b"Performance Loss" in log:
        raise RuntimeError(log.decode())
    reports = {name: _report(log.decode(), nvrtc.nvrtcGetLoweredName(program, name.encode())[1]) for name in names}
    nvrtc.nvrtcDestroyProgram(program)
    return reports


def _report(log, symbol):
    section = log.split(f"Compiling entry function '{symbol.decode()}'")[1].split("Compiling entry function")[0]

    def total(unit):
        return sum(map(int, re.findall(rf"(\d+) {unit}", section)))

    return Report(total("registers"), total("bytes spill"), total("bytes stack frame"), total("bytes smem"))
