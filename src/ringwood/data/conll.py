"""A sentence in CoNLL's or CoNLL-U's columns -> a record, with a list for each column."""

import re

from ringwood.config.data import DataConfig
from ringwood.data.messages import BadRecord

CONLLU = ("id", "tokens", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
# A word's number; a range, for a token of several words; or a decimal, for a word that is only implied.
CONLLU_ID = re.compile(r"\d+([-.]\d+)?")
COMMENT = re.compile(r"# ?[\w.]+( id)? =|# new(doc|par)\s*$")
# From this many words on, a first column of 1, 2, 3 ... is not the text.
NUMBERED_FROM = 3


def columns(sentence: str, settings: DataConfig) -> dict[str, list[str]]:
    lines = [
        line for line in sentence.split("\n") if not (COMMENT.match(line) or line.startswith("-DOCSTART-"))
    ]
    words = [_cells(line) for line in lines if not line.startswith("#")]
    if words and all(len(row) == len(CONLLU) and CONLLU_ID.fullmatch(row[0]) for row in words):
        return _named(CONLLU, [row for row in words if row[0].isdecimal()])
    if not (rows := list(map(_cells, lines))):
        return {}
    if len(rows[0]) < 2 or len(set(map(len, rows))) > 1:
        raise BadRecord("in CoNLL each line has the same columns, the token first and its tag last")
    if isinstance(settings.header, list):
        return _named(tuple(settings.header), rows)
    if len(rows) >= NUMBERED_FROM and all(row[0] == str(number) for number, row in enumerate(rows, 1)):
        raise BadRecord(
            "the first column numbers the words. Name the columns in `data.header`, as in [id, tokens, tags]"
        )
    return {"tokens": [row[0] for row in rows], "tags": [row[-1] for row in rows]}


def _cells(line: str) -> list[str]:
    """Between tabs, a word may have spaces in it."""
    return list(filter(None, map(str.strip, line.split("\t")))) if "\t" in line.strip() else line.split()


def _named(names: tuple[str, ...], rows: list[list[str]]) -> dict[str, list[str]]:
    return dict(zip(names, map(list, zip(*rows, strict=True)), strict=False))
