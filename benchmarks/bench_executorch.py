"""ExecuTorch: latency against a plain loop, names and MACs against PyTorch's, and the speed of an import."""

import sys
import time

import harness
from peer_loops import compare_latency, report_bias

import layerscope as ls

from support import torch_models
from support.executorch_models import etrecord_of, export, write_etdump
from support.models import CACHE

torch = torch_models.torch
SECONDS, RUNS_IN_A_DUMP = 15, 100


def transformer():
    layer = torch.nn.TransformerEncoderLayer(128, 4, 512, batch_first=True)
    return torch.nn.TransformerEncoder(layer, 4, enable_nested_tensor=False).eval(), torch.rand(1, 64, 128)


def pytorch_macs(module, x):
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.utils.flop_counter import FlopCounterMode

    # PyTorch does not count its fused CPU attention.
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        module(x)
    return counter.get_total_flops() / 2


def seconds(action):
    began = time.process_time()
    action()
    return time.process_time() - began


def measure(name, module, x):
    from executorch.devtools import Inspector
    from executorch.runtime import Runtime

    if not (model := CACHE / f"{name}.pte").exists():
        export(model, {"forward": (module, (x,))})
    options = {"threads": 1, "options": {"etrecord": str(etrecord_of(model))}}
    (network,) = ls.run(model, runs=5, **options).summary().networks
    named = sum(each.share for each in network.layers if each.sources or each.serves)
    harness.result(f"{name}, time under module names", 100 * named, at_least=95, unit="%")
    macs = network.macs / pytorch_macs(module, x)
    harness.result(f"{name}, MACs over PyTorch's count", macs, at_least=0.99, at_most=1.01)
    dump = write_etdump(model, CACHE / f"{name}.etdp", [("forward", (x,))] * RUNS_IN_A_DUMP)
    ours = seconds(lambda: ls.load(dump, model=etrecord_of(model)).summary())
    theirs = seconds(lambda: Inspector(etdump_path=str(dump), etrecord=str(etrecord_of(model))))
    harness.result(f"{name}, import against Inspector", theirs / ours, at_least=10, detail=f"{ours:.2f} s")
    method = Runtime.get().load_program(model).load_method("forward")
    return compare_latency(name, model, lambda: method.execute((x,)), seconds=SECONDS, **options)


CASES = {"resnet18": torch_models.resnet18, "transformer": transformer}

if __name__ == "__main__":
    CACHE.mkdir(parents=True, exist_ok=True)
    report_bias([measure(name, *CASES[name]()) for name in sys.argv[1:] or CASES])
