"""Streams the objects of a JSON array of any size, and gives what a cut or damaged file holds.

For speed, a whole chunk is cut at a likely boundary between two objects and decoded at once. That succeeds
only if the boundary is at the array's own depth. Otherwise the chunk is decoded one object at a time.
"""

import json
import re
from collections.abc import Generator, Iterator
from typing import Any, Generic, TextIO, TypeVar

import msgspec

from layerscope.errors import FormatError
from layerscope.formats.profiles import FRAGMENT
from layerscope.formats.source import Source
from layerscope.records.definitions import Loss, Note

Element = TypeVar("Element")

MAX_ELEMENT_CHARS = 16 << 20
CHUNK_CHARS = 1 << 20

_BOUNDARY_SEARCH_CHARS = 1 << 14
_LONGEST_LITERAL = len("-Infinity")
_NOTHING = re.compile("")
_BETWEEN = re.compile(r"[\s,]*")
_FIRST_KEY = re.compile(r'\{\s*("[^"\\]{1,100}")')
_NOT_FINITE = re.compile(r'("(?:[^"\\\n]|\\.)*+"?)|:\s*+-?(?:nan(?:\(ind\))?|inf)(?=\s*[,}])')
"""Matches a string, which is kept, or the text that C++ prints for NaN or infinity."""
_VALUE = re.compile(
    r"""
    "\s*+:\s*+                                 # After a key,
    (?: (?=[,}])                               # no value,
      | "(?P<text>.*?)                         # or a string, which ends at a quote
        (?: (?P<whole>") (?=\s*+ (?: ,\s*+"[^"\n]*+"\s*+: | \} ))  # before the next key or the brace,
          | (?="\s*+:) | $ ))                  # unless it runs into other text.
    """,
    re.MULTILINE | re.VERBOSE,
)
_LAST_BRACE = re.compile(r"\}(?=\s*+\])")
_LENIENT = json.JSONDecoder(strict=False)


class JsonArray(Generic[Element]):
    """Iterate for batches of `element`, then add `remarks()` to the capture.

    The array is the value of `key` or, without one, the first array of objects in the file.
    """

    def __init__(
        self,
        source: Source,
        element: type[Element],
        key: str | None = None,
        *,
        start: re.Pattern[str] | None = None,
        every_part: bool = False,
    ) -> None:
        """`start` matches the start of an element. It finds those that are outside any array, as in a paste.

        Elements that follow the array's end count as lost or, with `every_part`, are read as further parts.
        """
        self._start, self._keyed, self._every_part = start, bool(key), every_part
        self._source = source
        self._one = msgspec.json.Decoder(element, strict=False)
        self._many = msgspec.json.Decoder(list[element], strict=False)  # type: ignore[valid-type]
        # Prefer an array that starts a line to one that is quoted inside a log line.
        bare = [r'(?m)^[ \t]*\[(?=\s*\{\s*")', r'\[(?=\s*\{\s*")']
        self._openings = [re.compile(each) for each in ([rf'"{re.escape(key)}"\s*:\s*\['] if key else bare)]
        self._boundary = re.compile(r'\}(?=\s*,\s*\{\s*")')
        self._before = self._after = ""
        self.closed = False
        """Whether the array's end was found."""
        self.part = 0
        """Which of the file's arrays the latest batch is from."""
        self.headless: set[int] = set()
        """The parts that lack their opening bracket, so that their first elements may be missing."""
        self._interrupted = False
        self._unread = 0
        self.skipped = 0
        """Elements that were not JSON, or not of the type."""

    def __iter__(self) -> Iterator[list[Element]]:
        try:
            with self._source.open_text() as stream:
                yield from self._batches(stream)
        except RecursionError:
            raise FormatError(
                f"{self._source.name} nests JSON beyond the limit of 500 levels, which no profiler does. "
                "Check that it is the profiler's own file."
            ) from None

    def remarks(self) -> Iterator[Loss | Note]:
        if self.skipped:
            yield Loss(events=self.skipped, reason="they are not valid JSON of this format")
            yield Note(text="Part of the file is damaged. Every whole event was read.", incomplete=True)
        if self._interrupted:
            yield Note(text="Other text stands between the events, so some may be missing.", incomplete=True)
        if 0 in self.headless:
            yield FRAGMENT
        elif not self.closed:
            yield Note(text="The file is cut short. Every whole event was read.", incomplete=True)
        if self._unread:
            yield Loss(events=self._unread, reason="they follow the end of the first profile")
        if self._unread or (not self._start and self._openings[0].search(self._after)):
            yield Note(text="The file holds more than one profile. Only the first was read.", incomplete=True)

    def siblings(self) -> dict[str, Any]:
        """After iterating: the other members of the object that holds the array, as far as they are whole."""
        for brace in re.finditer(r'(?m)^[ \t]*(?=\{\s*")', self._before):
            for rest in (self._after, "}"):
                try:
                    return dict(_LENIENT.raw_decode(f"{self._before[brace.end() :]}]{rest}")[0])
                except (ValueError, RecursionError):
                    continue
        return {}

    def _batches(self, stream: TextIO) -> Iterator[list[Element]]:
        text = self._open(stream, "")
        while text is not None:
            self.closed = False
            rest = yield from self._elements(stream, text)
            self._after = rest + stream.read(CHUNK_CHARS)
            if not (self.closed and self._start):
                return
            if not self._every_part:
                self._count_unread(stream, self._start)
                return
            self.part += 1
            text = self._open(stream, self._after)

    def _elements(self, stream: TextIO, text: str) -> Generator[list[Element], None, str]:
        """Yields one array's batches, and returns the text that was read past them."""
        ended = False
        while not (self.closed or ended):
            if len(text) > MAX_ELEMENT_CHARS:
                raise FormatError(
                    f"{self._source.name} has an event beyond the limit of {MAX_ELEMENT_CHARS >> 20} MiB, "
                    "which no profiler writes. Check that it is the profiler's own file."
                )
            more = stream.read(max(CHUNK_CHARS, len(text)))
            text, ended = text + more, not more
            if not (found := None if ended else self._at_once(text)):
                text = (
                    _NOT_FINITE.sub(lambda each: each[1] or ": null", text)
                    if "nan" in text or "inf" in text
                    else text
                )
                found = self._one_by_one(text, ended)
            batch, used = found
            text = text[used:]
            if batch:
                yield batch
        return text

    def _count_unread(self, stream: TextIO, start: re.Pattern[str]) -> None:
        text = self._after
        while text:
            self._unread += len(start.findall(text))
            text = stream.read(CHUNK_CHARS)

    def _open(self, stream: TextIO, text: str) -> str | None:
        """Read up to the next array's first element, and return the text from there on."""
        while True:
            text += (more := stream.read(CHUNK_CHARS))
            if (at := self._first_element(text)) is not None:
                self._before, text = text[:at], text[at:]
                if not self._before.rstrip().endswith("["):
                    self.headless.add(self.part)
                if self._start and not self._start.search(text):
                    self._start = None  # A formatter has put the keys in another order.
                self._learn_boundary(text, 0)
                return text
            if not more:
                return None
            text = text[-CHUNK_CHARS:]

    def _first_element(self, text: str) -> int | None:
        element = self._start.search(text) if self._start and (self.part or not self._keyed) else None
        if self.part:
            return element.start() if element else None
        if element:
            # The first elements of an array that starts the file may be of a kind that `start` does not know.
            opening = self._openings[0].search(text, 0, element.end())
            return opening.end() if opening and not text[: opening.start()].strip() else element.start()
        opening = next(filter(None, (each.search(text) for each in self._openings)), None)
        return opening.end() if opening else None

    def _learn_boundary(self, text: str, at: int) -> None:
        """Learn the key that the array's elements start with. It distinguishes them from nested objects."""
        if first := _FIRST_KEY.match(text, _skip_between(text, at)):
            self._boundary = re.compile(rf"\}}(?=\s*,\s*\{{\s*{re.escape(first[1])})")

    def _at_once(self, text: str) -> tuple[list[Element], int] | None:
        if not (cut := self._boundary.search(text, max(len(text) - _BOUNDARY_SEARCH_CHARS, 0))):
            return None
        try:
            return self._many.decode(f"[{text[_skip_between(text, 0) : cut.end()]}]"), cut.end()
        except msgspec.DecodeError:
            return None

    def _one_by_one(self, text: str, ended: bool) -> tuple[list[Element], int]:
        batch: list[Element] = []
        at = latest = 0
        while (start := _skip_between(text, at)) < len(text):
            if text[start] == "]":
                self.closed, at = True, start + 1
                break
            if text[start] != "{" and self._start:
                if not (resumed := self._start.search(text, start)):
                    break
                self._skip(text[start : resumed.start()])
                start = at = resumed.start()
            try:
                value, at = _LENIENT.raw_decode(text, start)
            except ValueError as error:
                if not ended and _ran_out(error, text):
                    break
                self._learn_boundary(text, start)
                following = self._boundary.search(text, start)
                end = following or (_LAST_BRACE.search(text, start) if ended else None)
                if end and (value := _mended(text[start : end.end()])) is not None:
                    at = end.end()
                elif following := following or self._before_next(text, start):
                    self.skipped, at = self.skipped + 1, following.end()
                    continue
                else:
                    break
            latest = start
            batch += self._typed(text[start:at], value)
        self._learn_boundary(text, latest)
        return batch, at

    def _before_next(self, text: str, at: int) -> re.Match[str] | None:
        """An empty match where the next element starts."""
        found = self._start and self._start.search(text, at + 1)
        return _NOTHING.match(text, found.start()) if found else None

    def _skip(self, other_text: str) -> None:
        """Text between two elements: the remains of one, a logger's prefix, or dots for what was left out."""
        if '":' in other_text.replace(" ", ""):
            self.skipped += 1
        else:
            self._interrupted = True

    def _typed(self, text: str, value: Any) -> list[Element]:
        try:
            return [self._one.decode(text)]
        except msgspec.DecodeError:
            pass
        try:
            # Profilers write NaN and control characters, which JSON forbids and Python's reader takes.
            return [self._one.decode(msgspec.json.encode(value))]
        except (msgspec.DecodeError, UnicodeError):
            self.skipped += 1
            return []


def _mended(element: str) -> Any:
    """Repair a string whose quotes and backslashes were not escaped.

    Returns None if there are other errors.
    """

    def escaped(value: re.Match[str]) -> str:
        if value["text"] is None:
            return '": null'
        return f'": {json.dumps(value["text"])}' if value["whole"] else value[0]

    try:
        return _LENIENT.decode(_VALUE.sub(escaped, element))
    except ValueError:
        return None


def _skip_between(text: str, at: int) -> int:
    between = _BETWEEN.match(text, at)
    return between.end() if between else at


def _ran_out(error: ValueError, text: str) -> bool:
    """Whether the error may be caused only by the chunk ending early."""
    return isinstance(error, json.JSONDecodeError) and (
        error.msg.startswith("Unterminated") or error.pos >= len(text) - _LONGEST_LITERAL
    )
