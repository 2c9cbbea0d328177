"""A source of any kind of corpus -> its windows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from transformers import PreTrainedTokenizerBase

from ringwood.data import cache
from ringwood.data.corpus import megatron, synthetic
from ringwood.data.corpus.documents import Documents
from ringwood.data.corpus.tokenizing import open_documents, tokenize
from ringwood.data.corpus.windows import Packed, Passages
from ringwood.data.examples import Examples, Rows
from ringwood.data.files import MEGATRON, Source
from ringwood.data.templates import start_tokens
from ringwood.errors import InputError
from ringwood.parallel.mesh import Mesh


@dataclass(frozen=True)
class Corpus:
    tokenizer: PreTrainedTokenizerBase
    limit: int
    mesh: Mesh

    def packed(self, source: Source) -> Examples:
        opening, end = start_tokens(self.tokenizer), self.tokenizer.eos_token_id
        if end is None:
            raise InputError("`model`: the tokenizer has no EOS token, with which to end a document.")
        windows = partial(Packed, limit=self.limit, opening=opening, end=end)
        return self._load(source, windows, marks=1 + len(opening), by_sentence=False)

    def passages(self, source: Source, *, by_sentence: bool) -> Examples:
        windows = partial(Passages, limit=self.limit, by_sentence=by_sentence)
        return self._load(source, windows, marks=2 + by_sentence, by_sentence=by_sentence)

    def _load(
        self, source: Source, windows: Callable[[Documents], Rows], *, marks: int, by_sentence: bool
    ) -> Examples:
        if self.limit <= marks:
            raise InputError(f"`{source.setting('max_length')}` leaves no room for text. Raise it.")
        if source.is_synthetic:
            part = "train" if source.key.endswith("train") else "eval"
            return Examples.of(windows(synthetic.documents(self.tokenizer, self.limit - marks, part)))
        found = self._documents(source, by_sentence)
        examples = Examples.joined([Examples.of(windows(documents), notes) for documents, notes in found])
        if not examples:
            raise InputError(f"`{source.key}` has no text.")
        return examples

    def _documents(self, source: Source, by_sentence: bool) -> Iterator[tuple[Documents, list[str]]]:
        files = [] if source.in_memory else source.files()
        if source.in_memory or (texts := [str(path) for path in files if path.suffix not in MEGATRON]):
            source = source if source.in_memory else replace(source, items=texts)
            entry = self.mesh.once_on_each_machine(
                partial(tokenize, source, self.tokenizer, by_sentence=by_sentence)
            )
            yield open_documents(entry)
        for index in (path for path in files if path.suffix == ".idx"):
            yield self._megatron(index, source), []

    def _megatron(self, index: Path, source: Source) -> Documents:
        documents, size = megatron.read(index), len(self.tokenizer)
        # The ids are scanned once for each file and vocabulary. An empty cache entry records that they fit.
        entry = cache.entry(source.settings, cache.content(index.with_suffix(".bin"), source.settings), size)
        self.mesh.once_on_each_machine(
            lambda: cache.made(entry, lambda _: megatron.require_vocabulary(documents, size, index))
        )
        return megatron.without_end_marks(documents, self.tokenizer)
