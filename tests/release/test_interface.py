"""What a release offers must work for ever. interface.txt may gain lines, and never lose one.

To print the listing: python tests/release/test_interface.py
"""

import dataclasses
import enum
import inspect
import re
from pathlib import Path

import click
import msgspec

import layerscope
import layerscope.engine
import layerscope.graph
import layerscope.protocol
from layerscope.analysis.diff.result import Comparison
from layerscope.analysis.grouping import Group
from layerscope.analysis.summary import Summary
from layerscope.analysis.tuning.result import TuningResult
from layerscope.api.diff import Diff
from layerscope.api.profile import Profile
from layerscope.api.runtime import Network
from layerscope.api.tune import Tuning
from layerscope.cli import main
from layerscope.exports import parquet
from layerscope.profiler.events import Event, Measurement
from layerscope.records import directory
from layerscope.runtime.backend import LoadOptions
from layerscope.service.backend_profiling import CounterStatus
from layerscope.service.counter_provider import CounterProvider
from layerscope.service.states import State

# Users are handed these, and never make them.
HANDED_OUT = (
    layerscope.BackendProfiling,
    layerscope.Capture,
    layerscope.Summary,
    Diff,
    Tuning,
    Profile,
    Network,
    State,
)
PRIVATE_BASES = (CounterProvider,)
RECORDS = (
    directory.Counter,
    directory.CounterSet,
    directory.Device,
    CounterStatus,
    Event,
    LoadOptions,
    Measurement,
)


def parameters(name, function):
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return
    for position, each in enumerate(signature.parameters.values()):
        place = f"{position}:" if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD) else ""
        if each.name != "self" and not each.name.startswith("_"):
            yield f"{name}({place}{each.name}{'' if each.default is each.empty else '='})"


def attributes(kind):
    """Those that its annotations declare, and those that its constructor sets."""
    for owner in (kind, *(base for base in PRIVATE_BASES if issubclass(kind, base))):
        yield from (name for name in inspect.get_annotations(owner) if not name.startswith("_"))
    if inspect.isfunction(start := vars(kind).get("__init__")) and not dataclasses.is_dataclass(kind):
        yield from re.findall(r"^ {8}self\.([a-z]\w*)[ :]", inspect.getsource(start), re.MULTILINE)


def own_members(value):
    """A private base class's members belong to the public class that inherits them."""
    bases = [base for base in getattr(value, "__mro__", ())[1:] if base in PRIVATE_BASES]
    return {key: member for owner in (*bases, value) for key, member in vars(owner).items()}


def members(name, value):
    yield name
    if inspect.isclass(value) and issubclass(value, enum.Enum):
        yield from (f"{name}.{each.name}" for each in value)
        return
    if callable(value) and value not in HANDED_OUT:
        yield from parameters(name, value)
    if inspect.isclass(value):
        yield from (f"{name}.{each}" for each in attributes(value))
    if inspect.isclass(value) or inspect.ismodule(value):
        for key, member in own_members(value).items():
            is_import = inspect.ismodule(value) and getattr(member, "__module__", None) != value.__name__
            if not key.startswith("_") and not is_import:
                yield from members(f"{name}.{key}", getattr(value, key, member))


def python_names():
    for module in (layerscope, layerscope.protocol, layerscope.engine, layerscope.graph):
        for name in module.__all__:
            yield from members(f"{module.__name__}.{name}", getattr(module, name))
    for kind in HANDED_OUT:
        yield from () if kind.__name__ in layerscope.__all__ else members(kind.__name__, kind)
    for kind in RECORDS:
        yield from (f"{kind.__name__}.{each}" for each in attributes(kind))


def options():
    context = click.Context(main)
    for name in main.list_commands(context):
        for parameter in main.get_command(context, name).params:
            for spelling in parameter.opts:
                yield f"layerscope {name} {spelling}"
                yield from (
                    f"layerscope {name} {spelling} {each}" for each in getattr(parameter.type, "choices", ())
                )


def data_fields():
    for name, shape in msgspec.json.schema_components([Summary, Group, Comparison, TuningResult])[1].items():
        yield from (f"json {name}.{field}" for field in shape.get("properties", ()))
    for table, columns in (parquet._COLUMNS | {"all": parquet._ORIGIN}).items():
        yield from (
            f"parquet {table}.{name} {kind}" for kind, names in columns.items() for name in names.split()
        )


def interface():
    return {*python_names(), *options(), *data_fields()}


def test_the_interface_is_the_one_listed():
    assert interface() == set(Path(__file__).with_name("interface.txt").read_text().splitlines())


def test_the_names_that_load_late_are_the_public_ones():
    assert sorted(layerscope._HOMES) == sorted(layerscope.__all__)


def test_the_version_is_the_packages():
    assert (
        f'version = "{layerscope.__version__}"' in (Path(__file__).parents[2] / "pyproject.toml").read_text()
    )


def test_each_field_of_a_result_is_an_attribute():
    assert set(attributes(layerscope.Summary)) == set(Summary.__struct_fields__)
    assert set(attributes(Diff)) == set(Comparison.__struct_fields__)
    assert set(attributes(Tuning)) == set(TuningResult.__struct_fields__)


if __name__ == "__main__":
    print(*sorted(interface()), sep="\n")
