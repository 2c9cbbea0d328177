"""A corpus's records -> pieces of text, each small enough to tokenize in little memory."""

import re
from collections.abc import Iterator

from ringwood.data import messages
from ringwood.data.files import Record, Source
from ringwood.data.lines import PIECE
from ringwood.data.messages import BadRecord
from ringwood.data.shapes import Fields

# A cut comes before white space, which belongs to the next word for most tokenizers.
SENTENCE_END = re.compile(r"(?<=[.!?])(?=\s+\S)|(?<=[。！？])(?=.)|(?<=\S)(?=[ \t]*\n\s*\S)")  # noqa: RUF001


def text_of(record: Record, source: Source) -> str:
    if isinstance(record.value, str):
        return messages.text(record.value, "text") if source.in_memory else record.value
    fields = Fields(record.value, source.settings)
    if "text" not in fields.names:
        raise fields.unknown_shape("{text}")
    return fields.text("text")


def text_or_nothing(record: Record, source: Source) -> str:
    """For after the survey, which has dealt with the bad records."""
    try:
        return text_of(record, source)
    except BadRecord:
        return ""


def pieces(text: str, *, by_sentence: bool) -> Iterator[str]:
    for sentence in SENTENCE_END.split(text) if by_sentence else [text]:
        start = 0
        while len(sentence) - start > PIECE:
            space = sentence.rfind(" ", start + 1, start + PIECE)
            stop = space if space > 0 else start + PIECE
            yield sentence[start:stop]
            start = stop
        yield sentence[start:]
