"""Two small models that train from scratch in seconds: a CNN, and a BiLSTM with self-attention.

They are registered with transformers, so they load and save as any other. As in BERT, a text starts with
[CLS], whose state stands for the whole text. Padding changes nothing.
"""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import (
    AutoConfig,
    AutoModelForSequenceClassification,
    AutoModelForTokenClassification,
    PreTrainedConfig,
    PreTrainedModel,
)
from transformers.modeling_outputs import TokenClassifierOutput

UNKNOWN = 1


class SmallConfig(PreTrainedConfig):
    vocab_size: int = 0
    embedding_size: int = 300
    dropout: float = 0.4
    word_dropout: float = 0.1
    """How often a word is shown as unknown in training, so that the model learns what to do with one."""
    min_count: int = 1
    """In how many training texts a word must be, to join the vocabulary."""
    split_at_spaces: bool = False
    """Otherwise punctuation is split off too."""


class CNNConfig(SmallConfig):
    model_type = "cnn"
    widths: list[int] | tuple[int, ...] = (1, 3)
    filters: int = 256

    @property
    def hidden_size(self) -> int:
        return self.filters * len(self.widths)


class BiLSTMConfig(SmallConfig):
    model_type = "bilstm"
    units: int = 128
    layers: int = 1
    attention_size: int = 64

    @property
    def hidden_size(self) -> int:
        return 2 * self.units


class CNN(nn.Module):
    def __init__(self, config: CNNConfig) -> None:
        super().__init__()
        self.widths = list(config.widths)
        self.filters = nn.ModuleList(
            nn.Linear(w * config.embedding_size, config.filters) for w in self.widths
        )

    def forward(self, words: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Each word's state, and the text's."""
        maps = [layer(_windows(words, width)) for layer, width in zip(self.filters, self.widths, strict=True)]
        states = torch.cat(maps, -1).relu() * mask[..., None]
        return states, states.amax(1)


class BiLSTM(nn.Module):
    def __init__(self, config: BiLSTMConfig) -> None:
        super().__init__()
        sizes = [config.embedding_size] + [config.hidden_size] * (config.layers - 1)
        self.onward, self.back = (
            nn.ModuleList(nn.LSTM(n, config.units, batch_first=True) for n in sizes) for _ in "ab"
        )
        self.attention = nn.Sequential(
            nn.Linear(config.hidden_size, config.attention_size),
            nn.Tanh(),
            nn.Linear(config.attention_size, 1, False),
        )

    def forward(self, words: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        # Each text is reversed within its own length, so that no direction starts in the padding.
        slots = torch.arange(mask.shape[1], device=mask.device)
        mirror = torch.where(mask, mask.sum(1, keepdim=True) - 1 - slots, slots)[..., None]

        def mirrored(states: Tensor) -> Tensor:
            return states.gather(1, mirror.expand(-1, -1, states.shape[2]))

        for onward, back in zip(self.onward, self.back, strict=True):
            words = torch.cat([_run(onward, words), mirrored(_run(back, mirrored(words)))], -1)
        weights = self.attention(words).masked_fill(~mask[..., None], -torch.inf).softmax(1)
        return words, (weights * words).sum(1)


class Small(PreTrainedModel):
    tags_words: ClassVar[bool]

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        # Before there are layers, so that they keep the starting weights that they get here.
        self.post_init()
        self.embeddings = nn.Embedding(config.vocab_size, config.embedding_size)
        nn.init.normal_(self.embeddings.weight, std=0.03)  # Small, so that a rare word says little.
        self.encoder = CNN(config) if isinstance(config, CNNConfig) else BiLSTM(config)
        self.dropout = nn.Dropout(config.dropout)
        self.classifier = nn.Linear(config.hidden_size, config.num_labels)

    def get_input_embeddings(self) -> nn.Embedding:
        return self.embeddings

    def forward(self, input_ids: Tensor, attention_mask: Tensor, **unused: Any) -> TokenClassifierOutput:
        if self.training and self.config.word_dropout:
            is_hidden = torch.rand(input_ids.shape, device=input_ids.device) < self.config.word_dropout
            input_ids = input_ids.masked_fill(is_hidden, UNKNOWN)
        mask = attention_mask.bool()
        states, whole = self.encoder(self.embeddings(input_ids) * mask[..., None], mask)
        if self.tags_words:
            is_first = torch.arange(mask.shape[1], device=mask.device)[:, None] == 0
            whole = torch.where(is_first, whole[:, None], states)
        hidden = self.dropout(whole)
        return TokenClassifierOutput(logits=self.classifier(hidden), hidden_states=(hidden,))


def _run(lstm: Any, words: Tensor) -> Tensor:
    if not torch.compiler.is_exporting() or torch.onnx.is_in_onnx_export():
        return lstm(words)[0]

    # torch.export would unroll nn.LSTM for one length, so for it the same recurrence is written as a loop.
    inputs, recurrent = (
        F.linear(words, lstm.weight_ih_l0, lstm.bias_ih_l0 + lstm.bias_hh_l0),
        lstm.weight_hh_l0,
    )

    def step(slot: Tensor, hidden: Tensor, cell: Tensor, states: Tensor) -> tuple[Tensor, ...]:
        take, forget, new, show = (inputs.index_select(1, slot[None])[:, 0] + hidden @ recurrent.T).chunk(
            4, 1
        )
        cell = forget.sigmoid() * cell + take.sigmoid() * new.tanh()
        hidden = show.sigmoid() * cell.tanh()
        return slot + 1, hidden, cell, states.index_copy(1, slot[None], hidden[:, None])

    texts, length, units = *words.shape[:2], lstm.hidden_size
    start = (
        torch.tensor(0),
        words.new_zeros(texts, units),
        words.new_zeros(texts, units),
        words.new_zeros(texts, length, units),
    )
    return torch.while_loop(lambda slot, *_: slot < inputs.shape[1], step, start)[3]


def _windows(words: Tensor, width: int) -> Tensor:
    """Each word beside its neighbours. A product with these is a convolution, and quicker on a CPU."""
    padded = F.pad(words, (0, 0, (width - 1) // 2, width // 2))
    return torch.cat([padded.narrow(1, shift, words.shape[1]) for shift in range(width)], -1)


class CNNForSequenceClassification(Small):
    config_class, tags_words = CNNConfig, False


class CNNForTokenClassification(Small):
    config_class, tags_words = CNNConfig, True


class BiLSTMForSequenceClassification(Small):
    config_class, tags_words = BiLSTMConfig, False


class BiLSTMForTokenClassification(Small):
    config_class, tags_words = BiLSTMConfig, True


for _config in (CNNConfig, BiLSTMConfig):
    AutoConfig.register(_config.model_type, _config)
for _model in Small.__subclasses__():
    _auto = AutoModelForTokenClassification if _model.tags_words else AutoModelForSequenceClassification
    _auto.register(_model.config_class, _model)
