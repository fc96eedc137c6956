"""The bodies of the timeline directory and of timeline packets."""

import sys
from array import array

from msgspec.structs import astuple

from layerscope.protocol.fields import Body, ByteOrder, ProtocolError, pack, pack_string, padded
from layerscope.protocol.messages import (
    Entity,
    Event,
    EventClass,
    Label,
    Message,
    Relationship,
    RelationshipKind,
)
from layerscope.protocol.packets import Declaration, Timeline, TimelineDirectory

MESSAGES = (Label, Entity, EventClass, Relationship, Event)
"""By id."""

LAYOUTS: dict[int, dict[type[Message], str]] = {
    width: {Label: "Q", Entity: "Q", EventClass: "QQ", Relationship: "IQQQQ", Event: f"Q{thread}Q"}
    for width, thread in ((4, "I"), (8, "Q"))
}
"""The numbers after a message's id, for each width of thread id."""

_GUID_BYTES = 8
LABEL_WORDS = 4


def decode_timeline_directory(body: Body) -> TimelineDirectory:
    version, guid_bytes, thread_bytes, count = body.numbers("BBBI", 0)
    if guid_bytes != _GUID_BYTES or thread_bytes not in LAYOUTS:
        raise body.error(f"The timeline has {guid_bytes}-byte GUIDs and {thread_bytes}-byte thread ids", 1)
    declarations, at = [], 7
    for _ in range(count):
        (number,), texts = body.numbers("I", at), []
        at += 4
        for _ in range(4):
            text, at = body.string(at, missing=4)
            texts.append(text)
        declarations.append(Declaration(number, *texts))
    return TimelineDirectory(
        thread_bytes=thread_bytes,
        stream_version=version,
        declarations=tuple(declarations),
        unterminated=at > len(body.data),
    )


def encode_timeline_directory(directory: TimelineDirectory, order: ByteOrder) -> bytes:
    if directory.thread_bytes not in LAYOUTS:
        raise ProtocolError(f"Thread ids have 4 or 8 bytes, not {directory.thread_bytes}")
    count = len(directory.declarations)
    parts = [pack(order, "BBBI", directory.stream_version, _GUID_BYTES, directory.thread_bytes, count)]
    for declaration in directory.declarations:
        number, *texts = astuple(declaration)
        parts += [pack(order, "I", number), *(pack_string(order, text) for text in texts)]
    if count and directory.unterminated:
        parts[-1] = parts[-1][: 4 + len(directory.declarations[-1].argument_names)]
    return b"".join(parts)


def message_words(thread_bytes: int) -> tuple[int, ...]:
    """The size of each kind of message, by id. A label's is 0 here: its text follows `LABEL_WORDS`."""
    return 0, 3, 5, 10, 5 + thread_bytes // 4


def find_messages(body: Body, thread_bytes: int) -> tuple[list[int], ProtocolError | None]:
    """Return the word at which each whole message starts, and any error that ended the packet early."""
    words = array("I", body.data[: len(body.data) & ~3])
    if body.order != sys.byteorder:
        words.byteswap()
    sizes, starts, at, end = message_words(thread_bytes), [], 0, len(words)
    try:
        while at < end:
            size = sizes[words[at]] or LABEL_WORDS + padded(words[at + 3] or len(body.data)) // 4
            starts.append(at)
            at += size
    except IndexError:
        if words[at] >= len(sizes):
            return starts, body.error(f"The timeline has no message with the id {words[at]}", 4 * at)
    if 4 * at == len(body.data):
        return starts, None
    cut = starts.pop() if at > end else at
    return starts, body.error("A timeline message does not fit its packet", 4 * cut)


def decode_message(body: Body, word: int, thread_bytes: int) -> Message:
    at = 4 * word
    kind = MESSAGES[body.numbers("I", at)[0]]
    fields = body.numbers(LAYOUTS[thread_bytes][kind], at + 4)
    if kind is Label:
        return Label(fields[0], body.string(at + 12)[0])
    if kind is Relationship:
        if fields[0] >= len(RelationshipKind):
            raise body.error(f"There is no relationship of kind {fields[0]}", at + 4)
        fields = (RelationshipKind(fields[0]), *fields[1:])
    message: Message = kind(*fields)
    return message


def decode_timeline(body: Body, thread_bytes: int) -> Timeline:
    starts, error = find_messages(body, thread_bytes)
    if error:
        raise error
    return Timeline(tuple(decode_message(body, word, thread_bytes) for word in starts))


def encode_message(message: Message, order: ByteOrder = "little", thread_bytes: int = 4) -> bytes:
    if isinstance(message, Label):
        return pack(order, "IQ", 0, message.guid) + pack_string(order, message.text)
    kind = type(message)
    return pack(order, "I" + LAYOUTS[thread_bytes][kind], MESSAGES.index(kind), *astuple(message))
