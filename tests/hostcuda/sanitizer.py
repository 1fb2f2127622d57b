"""xpml's own kernels as a program built with a sanitizer, which is launched on NumPy arrays."""

import functools
import os
import re
import subprocess

import numpy as np

from tests.hostcuda.build import HERE
from xpml.ops.cuda import launching
from xpml.ops.runtime.registry import PRIMITIVES

KERNELS = [name for name, primitive in PRIMITIVES.items() if "cuda" in primitive.twins]
PRECISIONS = {"float32": np.float32, "float64": np.float64}
MAX_BLOCKS = 3  # so that blocks must stride, as they do on a GPU when the work is huge


class KernelFailure(Exception):
    pass


class Sanitized:
    def __init__(self, folder, sanitizer, edit=lambda text: text, names=KERNELS):
        text, calls = ['#include "threads.h"'], []
        for name in names:
            for precision, dtype in PRECISIONS.items():
                body = edit(launching.source(name, dtype)).replace('extern "C"', "")
                key = f"{name}_{precision}"
                text.append(f"namespace {key} {{\n{body}\n}}")
                call = f"run({key}::{name}, atoi(v[2]), {launching.THREADS})"
                calls.append(f'if (key == "{key}") return {call};')
        text += ["int main(int, char** v) { std::string key = v[1];", *calls, "return 2; }"]
        self.program = folder / "kernels"
        flags = ["-O1", "-std=c++20", "-pthread", "-ffp-contract=off", f"-I{HERE}/include"]
        flags += [f"-fsanitize={sanitizer}", "-fno-sanitize-recover=all"]
        command = ["g++", *flags, "-x", "c++", "-", "-o", self.program]
        subprocess.run(command, input="\n".join(text).encode(), check=True)

    def __call__(self, name, dtype, blocks, arguments, row_size=None):
        """Narrow rows all go to the kernel for the widest, which fills them up with zeros."""
        check_signature(name, dtype, arguments)
        arguments = [np.empty(0) if a is None else a for a in arguments]
        data = b"".join(np.int64(a.nbytes).tobytes() + a.tobytes() for a in arguments)
        command = [self.program, f"{name}_{np.dtype(dtype)}", str(min(blocks, MAX_BLOCKS))]
        options = {"ASAN_OPTIONS": "detect_leaks=0", "TSAN_OPTIONS": "halt_on_error=1"}
        done = subprocess.run(
            command, input=data, capture_output=True, env=os.environ | options, timeout=100
        )
        if done.returncode:
            raise KernelFailure(done.stderr.decode())
        start = 0
        for a in arguments:
            if done.stdout[start : start + a.nbytes] != a.tobytes():
                a[...] = np.frombuffer(done.stdout, a.dtype, a.size, start).reshape(a.shape)
            start += a.nbytes


@functools.cache
def parameters_of(name, dtype):
    """As the kernel declares them, such as "const T* X"."""
    return re.search(rf"void {name}\((.*?)\)", launching.source(name, dtype), re.S)[1].split(",")


def check_signature(name, dtype, arguments):
    """CuPy passes whatever it is given, so a wrong type would be read as garbage."""
    types = {"T": dtype, "Int": np.int64, "int": np.int32, "double": np.float64}
    for parameter, argument in zip(parameters_of(name, dtype), arguments, strict=True):
        kind = parameter.split()[-2]
        assert isinstance(argument, np.generic) == ("*" not in kind), parameter
        if argument is None:
            continue
        allowed = PRECISIONS.values() if kind == "void*" else [types[kind.rstrip("*")]]
        assert argument.dtype in allowed, parameter
        assert argument.flags.c_contiguous, parameter
