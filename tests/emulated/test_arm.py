from support.needs import ROOT


def test_the_c_parts_load(arm):
    script = """
import ctypes, platform
from layerscope.attach.native.preload import find_shim
from layerscope.attach.stacks.native import NativeSampler
from layerscope.profiler.perf_events import HARDWARE_EVENTS
from layerscope.recorder import implementation
NativeSampler(10**7)
print(platform.machine(), implementation(), bool(ctypes.CDLL(str(find_shim())).OrtGetApiBase))
print(HARDWARE_EVENTS[-1].description)
"""
    assert arm.run("-c", script)[0].decode().splitlines() == ["aarch64 C True", "Level-1 data cache misses"]


def test_the_recorders_own_tests_pass(arm):
    arm.run("-m", "pytest", "-q", "-p", "no:cacheprovider", ROOT / "tests/recorder")
