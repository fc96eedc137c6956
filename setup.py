"""The C files. They are optional: with no compiler, their Python twins are used."""

import sys
import sysconfig

from setuptools import Extension, setup

recorder = Extension(
    "layerscope.recorder._native", ["src/layerscope/recorder/_native.c"], py_limited_api=True, optional=True
)
stack_sampler = Extension(
    "layerscope.attach.stacks._native",
    ["src/layerscope/attach/stacks/_native.c"],
    py_limited_api=True,
    optional=True,
)
extensions = [recorder, stack_sampler] if sys.platform == "linux" else [recorder]

if sysconfig.get_config_var("Py_GIL_DISABLED"):  # The C files rely on the GIL.
    setup()
else:
    setup(ext_modules=extensions, options={"bdist_wheel": {"py_limited_api": "cp311"}})
