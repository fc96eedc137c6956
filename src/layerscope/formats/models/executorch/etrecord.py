"""An ETRecord: the exported graph with its module paths, and the nodes that each instruction came from.

Only the archive's JSON members are read. The others are pickles, which could run code.
"""

import json
import re
import zipfile
from collections import defaultdict
from pathlib import Path
from typing import Any

from layerscope.errors import ModelError
from layerscope.formats.models.executorch.method import Method, make_node
from layerscope.graph import Graph, Node, Tensor

_GRAPH = "edge_dialect_exported_program"
_MOST_MEMBER_BYTES = 1 << 30
_DTYPES = {
    1: "uint8", 2: "int8", 3: "int16", 4: "int32", 5: "int64", 6: "float16", 7: "float32", 8: "float64",
    12: "bool", 13: "bfloat16", 14: "uint16",
}  # fmt: skip


def read_etrecord(path: Path) -> list[Method]:
    try:
        with zipfile.ZipFile(path) as archive:
            handles, delegates = _load(archive, "debug_handle_map"), _load(archive, "delegate_map")
            # Early releases keep only one graph, which is not filed under its method's name.
            members = {
                name: f"{_GRAPH}/{name}" for name in handles if f"{_GRAPH}/{name}" in archive.NameToInfo
            }
            return [
                _method(name, _load(archive, member)["graph_module"], handles[name], delegates.get(name, {}))
                for name, member in (members or {"forward": _GRAPH}).items()
            ]
    except OSError as error:
        raise ModelError(f"Cannot read the ETRecord {path}: {error.strerror}. Check the path.") from error
    except (zipfile.BadZipFile, RecursionError, LookupError, TypeError, ValueError, AttributeError):
        raise ModelError(
            f"{path} is not a whole ETRecord. Export with generate_etrecord=True, and save it with "
            "program.get_etrecord().save(FILE) after to_executorch()."
        ) from None


def _load(archive: zipfile.ZipFile, member: str) -> Any:
    if archive.getinfo(member).file_size > _MOST_MEMBER_BYTES:
        raise ModelError(f"The graph in {archive.filename} is over 1 GB. Leave the ETRecord out.")
    return json.loads(archive.read(member))  # It holds -Infinity, which stricter parsers refuse.


def _method(name: str, module: Any, handles: dict[str, Any], delegates: dict[str, Any]) -> Method:
    stored, specs = module["graph"], module["signature"]["input_specs"]
    inputs = [_argument(each["user_input"]["arg"]) for each in specs if "user_input" in each]
    constants = {each for each in map(_argument, stored["inputs"]) if each not in inputs}
    nodes, with_handle = [], defaultdict(list)
    for each in stored["nodes"]:
        nodes.append(node := _node(each))
        with_handle[int(each["metadata"].get("debug_handle", -1))].append(node)
        if (read := set(filter(None, node.inputs))) and read <= constants:
            constants.update(node.outputs)
    graph = Graph(
        nodes=nodes,
        tensors={key: _tensor(each) for key, each in stored["tensor_values"].items()},
        constants=frozenset(constants),
        inputs=tuple(each for each in inputs if isinstance(each, str)),
    )

    def nodes_with(listed: int | list[int]) -> list[Node]:
        found = {
            node for each in (listed if isinstance(listed, list) else [listed]) for node in with_handle[each]
        }
        return sorted(found, key=graph.position.__getitem__)

    return Method(
        name=name,
        graph=graph,
        nodes_of={int(number): nodes_with(listed) for number, listed in handles.items()},
        delegates={int(number): each["name"] for number, each in delegates.items()},
    )


def _node(stored: Any) -> Node:
    *_, namespace, op, _ = f"..{stored['target']}".split(".")
    outputs = [_argument(each) for each in stored["outputs"]]
    keys = [key for each in outputs for key in (each if isinstance(each, tuple) else (each,))]
    # Each entry is "key,path,class", from the root inwards. The root has no path, so it goes by its class.
    modules = re.findall(r"(?:^|;)[^,;]*,([^,;]*),([^;]*)", stored["metadata"].get("nn_module_stack", ""))
    path, kind = modules[-1] if modules else ("", "")
    arguments = [_argument(each["arg"]) for each in stored["inputs"]]
    used = [key for key in keys if isinstance(key, str) and "_unused_" not in key]
    node = make_node(namespace, op, arguments, used, path or kind.rpartition(".")[2])
    node.module = path if modules else None
    return node


def _argument(stored: Any) -> Any:
    if "as_tensor" in stored:
        return stored["as_tensor"]["name"]
    if "as_tensors" in stored:
        return tuple(each["name"] for each in stored["as_tensors"])
    return stored.get("as_bool")


def _tensor(stored: Any) -> Tensor:
    """A dynamic size is an expression, and leaves the shape unknown."""
    sizes = tuple(each.get("as_int") for each in stored["sizes"])
    return Tensor(dtype=_DTYPES.get(stored["dtype"]), shape=None if None in sizes else sizes)
