"""Every run of a module that updates a cache does the same work."""

import pytest

import layerscope as ls

from support import decoders
from support.needs import need_module

torch = need_module("torch")


class Cached(torch.nn.Module):
    """It keeps a cache in one of the usual ways, and logs how long that is in each run."""

    def __init__(self, way):
        super().__init__()
        self.way, self.lengths, self.tables = way, [], 0
        self.keys, self.parts, self.pos, self.table = torch.ones(4, 8), [torch.ones(4, 8)], 4, None
        self.register_buffer("memory", torch.ones(4 if way == "buffer" else 16, 8))
        self.register_buffer("used", torch.tensor(4))

    def forward(self, x):
        if self.table is None:
            self.table, self.tables = torch.ones(8), self.tables + 1
        match self.way:
            case "attribute":
                keys = self.keys = torch.cat([self.keys, x])
            case "buffer":
                keys = self.memory = torch.cat([self.memory, x])
            case "list":
                self.parts.append(x)
                keys = torch.cat(self.parts)
            case "position":
                self.pos += 1
                keys = self.memory[: self.pos]
            case "counter":
                keys = self.memory[: self.used.add_(1)]
        self.lengths.append(len(keys))
        return keys @ (x * self.table).T


@pytest.mark.parametrize("way", ["attribute", "buffer", "list", "position", "counter"])
def test_a_cache_in_the_module_does_not_grow(way):
    module = Cached(way)
    (network,) = ls.run(module, inputs=torch.ones(1, 8), runs=5, warmup=3).summary().networks
    assert (set(module.lengths[2:]), module.tables, network.macs) == ({5}, 1, 5 * 8)
    assert any("keeps state" in note for note in network.notes)
    module(torch.ones(1, 8))
    assert module.lengths[-1] == 5


@pytest.mark.parametrize("kind", ["DynamicCache", "StaticCache"])
def test_a_cache_among_the_inputs_does_not_grow_and_is_given_back(kind):
    model, sizes = decoders.tiny_llama(), {"max_cache_len": 8} if kind == "StaticCache" else {}
    cache, lengths = getattr(need_module("transformers"), kind)(config=model.config, **sizes), []
    with torch.no_grad():
        model(torch.ones(1, 6, dtype=torch.long), cache=cache)
    model.register_forward_hook(lambda *_: lengths.append(int(cache.get_seq_length())))
    ls.run(model, inputs={"input_ids": torch.tensor([[5]]), "cache": cache}, runs=3, warmup=1)
    assert (set(lengths), int(cache.get_seq_length())) == ({7}, 6)


def test_a_runtimes_real_inferences_keep_their_state():
    module = Cached("attribute")
    with ls.Runtime() as runtime:
        network = runtime.load(module)
        for enabled in (False, False, True, True):
            network.profiler.enable() if enabled else network.profiler.disable()
            network.run(torch.ones(1, 8))
    assert module.lengths == [5, 6, 7, 8]
