"""The C code. All of it is optional, so that the package installs without a compiler."""

import platform
import sys
import sysconfig
from pathlib import Path

from setuptools import Extension, setup

SHIM = Path("src/layerscope/attach/native/shim")

has_gil = not sysconfig.get_config_var("Py_GIL_DISABLED")
on_linux = sys.platform == "linux"


def extension(name: str, sources: list[str], **options: list[str]) -> Extension:
    return Extension(name, sources, py_limited_api=has_gil, optional=True, **options)


extensions = []
if has_gil:  # These rely on it. Without them, their Python twins are used.
    extensions.append(extension("layerscope.recorder._native", ["src/layerscope/recorder/_native.c"]))
    if on_linux:
        extensions.append(
            extension("layerscope.attach.stacks._native", ["src/layerscope/attach/stacks/_native.c"])
        )
if on_linux and platform.machine() in ("x86_64", "aarch64"):
    # A plain library that is preloaded into native programs, and never imported.
    extensions.append(
        extension(
            "layerscope.attach.native.shim.layerscope",
            sorted(map(str, SHIM.glob("*.c"))),
            depends=sorted(map(str, SHIM.glob("*.h"))),
            extra_compile_args=["-std=gnu11", "-fvisibility=hidden", "-fno-lto"],
            libraries=["dl", "pthread"],
        )
    )

setup(ext_modules=extensions, options={"bdist_wheel": {"py_limited_api": "cp311"}} if has_gil else {})
