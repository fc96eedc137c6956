from support.needs import ROOT


def test_the_c_parts_load(arm):
    script = """
import ctypes, platform
from layerscope.attach.native.preload import find_shim
import layerscope.attach.stacks._native  # It cannot sample here, since QEMU lacks process_vm_readv.
from layerscope.profiler.perf_events import HARDWARE_EVENTS
from layerscope.recorder import implementation
print(platform.machine(), implementation(), bool(ctypes.CDLL(str(find_shim())).OrtGetApiBase))
print(HARDWARE_EVENTS[-1].description)
"""
    assert arm.run("-c", script)[0].decode().splitlines() == ["aarch64 C True", "Level-1 data cache misses"]


def test_the_recorders_own_tests_pass(arm):
    files = [ROOT / "tests/recorder" / name for name in ("test_scopes.py", "test_app_counters.py")]
    arm.run("-m", "pytest", "-q", "-p", "no:cacheprovider", *files)
