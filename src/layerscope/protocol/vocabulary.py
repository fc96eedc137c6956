"""Arm NN's well-known labels, and the message sequences that describe networks and their runs.

Each sequence allocates GUIDs starting at `first`. Its arguments may be NumPy arrays, to build many at once.
"""

from enum import StrEnum
from typing import Any

from layerscope.protocol.guids import static_guid
from layerscope.protocol.messages import (
    Entity,
    Event,
    EventClass,
    Label,
    Message,
    Relationship,
    RelationshipKind,
)
from layerscope.protocol.packets import Timeline

Numbers = Any
"""An int, or an array of them."""

UNNAMED = "<Unnamed>"


class Word(StrEnum):
    NAME = "name"
    TYPE = "type"
    INDEX = "index"
    BACKEND = "backendId"
    CHILD = "child"
    EXECUTION_OF = "execution_of"
    PROCESS = "processId"
    LAYER = "layer"
    WORKLOAD = "workload"
    NETWORK = "network"
    CONNECTION = "connection"
    INFERENCE = "inference"
    EXECUTION = "workload_execution"
    START = "start_of_life"
    END = "end_of_life"


_EVENT_CLASSES = {
    Word.START: static_guid("ARMNN_PROFILING_SOL"),
    Word.END: static_guid("ARMNN_PROFILING_EOL"),
}


def well_known() -> Timeline:
    messages: list[Message] = []
    for word in Word:
        messages.append(Label(static_guid(word), word.value))
        if word in _EVENT_CLASSES:
            messages.append(EventClass(_EVENT_CLASSES[word], static_guid(word)))
    return Timeline(tuple(messages))


def typed(first: Numbers, entity: Numbers, kind: Word) -> list[Message]:
    """The messages that give an entity its type. Uses one GUID."""
    return [Relationship(RelationshipKind.LABEL, first, entity, static_guid(kind), static_guid(Word.TYPE))]


def tagged(first: Numbers, entity: Numbers, text: str, role: Word) -> list[Message]:
    """The messages that attach a label to an entity. Uses one GUID."""
    label = static_guid(text)
    return [Label(label, text), Relationship(RelationshipKind.LABEL, first, entity, label, static_guid(role))]


def kept(first: Numbers, head: Numbers, tail: Numbers, role: Word) -> list[Message]:
    """The messages of a retention link between two entities. Uses one GUID."""
    return [Relationship(RelationshipKind.RETENTION, first, head, tail, static_guid(role))]


def happened(first: Numbers, entity: Numbers, what: Word, time: Numbers, thread: Numbers) -> list[Message]:
    """The messages of an event on an entity. Uses two GUIDs."""
    link = Relationship(RelationshipKind.EXECUTION, first + 1, entity, first, _EVENT_CLASSES[what])
    return [Event(time, thread, first), link]


def workload(first: Numbers, guid: Numbers, layer: Numbers, backend: str) -> list[Message]:
    """The messages that declare a layer's workload. Uses three GUIDs."""
    return [
        Entity(guid),
        *typed(first, guid, Word.WORKLOAD),
        *tagged(first + 1, guid, backend, Word.BACKEND),
        *kept(first + 2, layer, guid, Word.CHILD),
    ]


def inference_start(first: Numbers, network: Numbers, time: Numbers, thread: Numbers) -> list[Message]:
    """The messages that start an inference. Uses five GUIDs, of which the first is the inference's."""
    return [
        Entity(first),
        *typed(first + 1, first, Word.INFERENCE),
        *kept(first + 2, network, first, Word.EXECUTION_OF),
        *happened(first + 3, first, Word.START, time, thread),
    ]


def execution(
    first: Numbers, inference: Numbers, workload: Numbers, start: Numbers, end: Numbers, thread: Numbers
) -> list[Message]:
    """Takes eight GUIDs. `inference` is None where the source does not say which run this is part of."""
    return [
        Entity(first),
        *typed(first + 1, first, Word.EXECUTION),
        *([] if inference is None else kept(first + 2, inference, first, Word.CHILD)),
        *kept(first + 3, workload, first, Word.EXECUTION_OF),
        *happened(first + 4, first, Word.START, start, thread),
        *happened(first + 6, first, Word.END, end, thread),
    ]
