"""BERT's pre-training: masked words and, optionally, the order of two halves."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any, override

import numpy as np
import torch

from ringwood.data.corpus.loading import Corpus
from ringwood.data.corpus.masking import Masked, Masker
from ringwood.data.examples import Example, Examples
from ringwood.data.files import Source
from ringwood.errors import InputError
from ringwood.forest.batch import Branch
from ringwood.models import building
from ringwood.objectives import losses
from ringwood.objectives.base import Item, Metrics, Objective, Plan, Term
from ringwood.randomness import stream


class MLM(Objective):
    default_length = 512

    @override
    def read(self, source: Source) -> Examples:
        tokenizer = self.source.tokenizer
        if None in (tokenizer.cls_token, tokenizer.sep_token, tokenizer.mask_token):
            raise InputError(
                f"`model`: mlm needs [CLS], [SEP] and [MASK] tokens, which {self.source.name} "
                "lacks. For a causal model, the task is `lm`."
            )
        corpus = Corpus(tokenizer, self.max_length, self.runner.mesh)
        return corpus.passages(source, by_sentence=self.config.mlm.sentence_order)

    @override
    def load_models(self) -> None:
        model = building.masked_model(self.source, self.dtype, order=self.config.mlm.sentence_order)
        self.model = self.train("model", model, self.config.train.lr)

    @override
    def prepare(self, step: int, examples: Sequence[Example]) -> Plan:
        passages = self.masked(step, examples)
        tokens, pairs = sum(len(passage.rows) for passage in passages), len(passages)
        order_weight = tokens / pairs if self.config.mlm.sentence_order else None
        loss = partial(losses.masked_and_order, order_weight=order_weight)
        counts = {"order_loss": pairs, "order_accuracy": pairs}
        return Plan([[Term("mlm", self.model, list(map(_item, passages)), loss, tokens, counts=counts)]])

    @override
    def derived(self, means: Metrics) -> Metrics:
        return {"perplexity": losses.perplexity(means.get("mlm_loss", means["loss"]))}

    @override
    def about(self) -> dict[str, Any]:
        return {"mlm": self.config.mlm.model_dump()}

    def masked(self, step: int, examples: Sequence[Example]) -> list[Masked]:
        return [
            self.masker(example.tokens, stream("masking", self.config.seed, step, place))
            for place, example in enumerate(examples)
        ]

    @override
    def show(self, example: Example) -> list[str]:
        (passage,) = self.masked(1, [example])
        words = self.source.tokenizer.convert_ids_to_tokens(passage.tokens)
        for row, label in zip(
            passage.rows, self.source.tokenizer.convert_ids_to_tokens(passage.labels), strict=True
        ):
            words[row] = f"⟦{words[row]}→{label}⟧"
        order = (
            []
            if passage.second is None
            else [f"its halves are {'⟦swapped⟧' if passage.swapped else '⟦in order⟧'}"]
        )
        return [" ".join(words), *order]

    @cached_property
    def masker(self) -> Masker:
        return Masker(self.source.tokenizer, self.config.mlm)


def _item(passage: Masked) -> Item:
    rows, labels = passage.rows, passage.labels
    if passage.second is not None:
        rows, labels = np.append(0, rows), np.append(passage.swapped, labels)
    return Item(
        [Branch(passage.tokens, rows, labels, passage.second)], {"is_order": torch.from_numpy(rows == 0)}
    )
