"""The networks that give scores: reward models, critics, classifiers and taggers."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ringwood.forest.batch import Branch, Forest, sent
from ringwood.forest.packing import similar_lengths
from ringwood.forest.row import Row
from ringwood.models import crf
from ringwood.models.networks import Network

# What one more pass of a small model costs, in tokens of padding.
PASS_COST = 128


class Labeller(Network):
    @property
    def pad_token(self) -> int | None:
        return getattr(self.model.config.get_text_config(), "pad_token_id", None)

    def padded(self, inputs: dict[str, Tensor]) -> Tensor:
        """Scores at each position of a padded batch, under the model's own attention."""
        raise NotImplementedError

    def scores(self, forest: Forest) -> Tensor:
        if self.flat:
            part = self.lay_out(forest, self.device)
            return part.collect(_widened(self.outputs(part.row)))
        found: dict[int, Tensor] = {}
        for indices in self._batches(forest):
            branches = [forest.branches[index] for index in indices]
            which = np.repeat(np.arange(len(indices)), [len(branch.rows) for branch in branches])
            rows = np.concatenate([branch.rows for branch in branches])
            scores = self.padded(self.own_inputs(branches))[self.ids(which), self.ids(rows)]
            found.update(zip(indices, scores.split([len(branch.rows) for branch in branches]), strict=True))
        return _widened(torch.cat([found[index] for index in range(len(found))]))

    def own_outputs(self, branch: Branch) -> Tensor:
        return self.padded(self.own_inputs([branch]))[0, self.ids(branch.rows)]

    def own_heads(self) -> list[str]:
        outside = [
            name
            for name, part in self.model.named_children()
            if part is not self.model.base_model and list(part.parameters())
        ]
        return outside + ["pooler"] * any("pooler" in name for name in self.new_weights)

    def bytes_per_token(self, *, recompute: bool) -> int:
        if self.is_small:
            return 64 * (self.model.config.hidden_size + self.model.config.embedding_size)
        return super().bytes_per_token(recompute=recompute)

    def _batches(self, forest: Forest) -> Iterable[list[int]]:
        """Our own models are known to ignore padding. Any other takes only equal lengths together."""
        lengths = [len(branch.tokens) for branch in forest.branches]
        if self.is_small:
            return similar_lengths(lengths, PASS_COST)
        of_length = defaultdict(list)
        for index, length in enumerate(lengths):
            # transformers' decoders refuse a batch unless their config names a pad token.
            of_length[length, index if self.pad_token is None else None].append(index)
        return of_length.values()


class Scorer(Labeller):
    """Gives each target's scores, one for each of the model's labels."""

    reads_any_token = False
    """Whether it is a decoder with a plain score head. Any other classifier scores only a whole sequence."""

    def readable(self, tokens: list[int], limit: int | None) -> list[int]:
        """A text to be rewarded. Too long a one keeps its first token, often CLS or BOS, and its end."""
        # transformers reads a decoder's score at the last token that is not its pad token.
        while self.reads_any_token and len(tokens) > 1 and tokens[-1] == self.pad_token:
            tokens = tokens[:-1]
        return tokens if limit is None or len(tokens) <= limit else tokens[:1] + tokens[1 - limit :]

    def add_dense_head(self, features: int) -> None:
        self.add_head("dense", nn.Linear(features, self.model.config.num_labels), wide=True)

    def forward(self, forest: Forest) -> Tensor:
        scores = self.scores(self.aimed(forest))
        if "dense" not in self.heads:
            return scores
        blank = np.zeros(self.heads["dense"].in_features)
        features = [blank if branch.features is None else branch.features for branch in forest.branches]
        return scores + self.counted_once(
            self.heads["dense"](sent(torch.tensor(np.stack(features), dtype=scores.dtype), self.device))
        )

    def aimed(self, forest: Forest) -> Forest:
        if self.reads_any_token:
            return forest
        first = np.zeros(1, np.int64)
        return replace(
            forest,
            branches=tuple(replace(branch, rows=first, labels=first) for branch in forest.branches),
            rows=torch.tensor([path[0] for path in forest.paths]),
            labels=torch.zeros(len(forest.paths), dtype=torch.int64),
        )

    def outputs(self, row: Row) -> Tensor:
        if self.reads_any_token:
            with self.arithmetic():
                hidden = self.hidden(row)
            return self._score(hidden)

        def first_tokens(base: nn.Module, inputs: Any, output: Any) -> None:
            """To the model's own head, each text becomes a sequence of one token."""
            output.last_hidden_state = output.last_hidden_state[0, row.targets, None]
            if pooler := getattr(base, "pooler", None):
                output.pooler_output = pooler(output.last_hidden_state)

        with self.arithmetic(), self.model.base_model.register_forward_hook(first_tokens):
            return self.run(self.model, row).logits

    def padded(self, inputs: dict[str, Tensor]) -> Tensor:
        with self.arithmetic():
            if not self.reads_any_token:
                return self.model(**inputs).logits[:, None]
            hidden = self.model.base_model(**inputs, use_cache=False).last_hidden_state
        return self._score(hidden)

    def _score(self, hidden: Tensor) -> Tensor:
        # Outside autocast: a loss takes the difference of two scores, and bfloat16 would round it away.
        return self.model.score(hidden.to(self.model.score.weight.dtype))


class Tagger(Labeller):
    """Gives each target's scores for the tags and then the intents, and last its label's log-likelihood.

    A branch's first target is for the whole text, and each of the others for a word.
    """

    def add_intent_head(self, intents: int) -> None:
        self.add_head("intent", nn.Linear(self.model.config.hidden_size, intents))

    def add_crf(self) -> None:
        self.add_head("crf", crf.CRF(self.model.config.num_labels), wide=True)

    def forward(self, forest: Forest) -> Tensor:
        scores, labels = self.scores(forest), self.ids(forest.labels)
        tags, intents = scores.tensor_split([self.model.config.num_labels], 1)
        is_word = self.ids(np.concatenate([np.arange(len(b.rows)) for b in forest.branches])) > 0
        likelihoods = scores.new_zeros(len(labels))
        if "crf" in self.heads:
            lengths = [len(branch.rows) - 1 for branch in forest.branches]
            transitions = self.counted_once(self.heads["crf"].transitions)
            likelihoods[is_word] = crf.log_likelihoods(tags[is_word], labels[is_word], lengths, transitions)
        else:
            likelihoods[is_word] = _log_probs(tags[is_word], labels[is_word])
        if "intent" in self.heads:
            likelihoods[~is_word] = _log_probs(intents[~is_word], labels[~is_word])
        return torch.cat([scores, likelihoods[:, None]], 1)

    def outputs(self, row: Row) -> Tensor:
        with self.arithmetic(), self.only_targets(row) as hidden:
            logits = self.run(self.model, row).logits[0]
            return self._with_intents(logits, hidden[0])

    def padded(self, inputs: dict[str, Tensor]) -> Tensor:
        with self.arithmetic():
            output = self.model(
                **inputs, output_hidden_states=True, **({"use_cache": False} if self.causal else {})
            )
            return self._with_intents(output.logits, output.hidden_states[-1])

    def _with_intents(self, tags: Tensor, hidden: Tensor) -> Tensor:
        return torch.cat([tags, self.heads["intent"](hidden)], -1) if "intent" in self.heads else tags


def _log_probs(logits: Tensor, labels: Tensor) -> Tensor:
    return logits.log_softmax(1).gather(1, labels[:, None])[:, 0]


def _widened(scores: Tensor) -> Tensor:
    return scores.to(torch.promote_types(scores.dtype, torch.float32))
