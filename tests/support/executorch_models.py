"""Exports PyTorch modules to ExecuTorch."""

import warnings
from pathlib import Path

from support.needs import need_module


def export(path, methods, *, xnnpack=True, dynamic_shapes=None):
    """`methods` has a module and its inputs for each name. The ETRecord goes beside the .pte file."""
    torch, exir = need_module("torch"), need_module("executorch.exir")
    partitioners = need_module("executorch.backends.xnnpack.partition.xnnpack_partitioner")
    with warnings.catch_warnings(action="ignore"):
        exported = {
            name: torch.export.export(module, inputs, dynamic_shapes=dynamic_shapes)
            for name, (module, inputs) in methods.items()
        }
        lowering = [partitioners.XnnpackPartitioner()] * xnnpack
        edge = exir.to_edge_transform_and_lower(exported, partitioner=lowering, generate_etrecord=True)
        program = edge.to_executorch()
        program.get_etrecord().save(str(etrecord_of(path)))
    Path(path).write_bytes(program.buffer)
    return Path(path)


def etrecord_of(path):
    return Path(path).with_suffix(".etrecord")


def quantised(module, inputs):
    """Statically, to 8 bits."""
    torch, pt2e = need_module("torch"), need_module("torchao.quantization.pt2e.quantize_pt2e")
    xnnpack = need_module("executorch.backends.xnnpack.quantizer.xnnpack_quantizer")
    quantizer = xnnpack.XNNPACKQuantizer().set_global(xnnpack.get_symmetric_quantization_config())
    with warnings.catch_warnings(action="ignore"):
        observed = pt2e.prepare_pt2e(torch.export.export(module, inputs).module(), quantizer)
        observed(*inputs)
        return pt2e.convert_pt2e(observed)


def write_etdump(model, path, calls):
    """As a program on a device would. `calls` is a method's name and its inputs for each run."""
    runtime = need_module("executorch.runtime").Runtime.get()
    program = runtime.load_program(model, enable_etdump=True, debug_buffer_size=0)
    for name, inputs in calls:
        program.load_method(name).execute(inputs)
    program.write_etdump_result_to_file(str(path), str(Path(path).with_suffix(".debug")))
    return Path(path)
