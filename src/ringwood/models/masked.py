"""A masked language model, with an optional sentence-order head."""

import torch
from torch import Tensor, nn

from ringwood.forest.batch import Branch, Forest
from ringwood.forest.row import Row
from ringwood.models.distribution import UNCHANGED
from ringwood.models.networks import Network


class MaskedModel(Network):
    """Gives each target's log-probability, and 1 if its label is the likeliest.

    A target at a sequence's first token is for the order head. All others are for the vocabulary.
    """

    causal = False
    filler = Branch.read_at_end([0, 0])
    logits_per_token = 0.2

    def add_order_head(self) -> None:
        """The shape of BERT's pooler and next-sentence head."""
        width = self.model.config.hidden_size
        self.add_head("order", nn.Sequential(nn.Linear(width, width), nn.Tanh(), nn.Linear(width, 2)))

    def forward(self, forest: Forest) -> Tensor:
        with self.arithmetic():
            if not self.flat:
                return torch.cat([self._alone(branch) for branch in forest.branches])
            part = self.lay_out(forest, self.device)
            hidden, transformed = self._before_projection(part.row)
            values = self.over_vocabulary(_judged, transformed, part.labels)
            return part.collect(
                self._with_order(values, hidden, part.row.positions[part.row.targets], part.labels)
            )

    def outputs(self, row: Row) -> Tensor:
        return self.model.get_output_embeddings()(self._before_projection(row)[1])

    def own_outputs(self, branch: Branch) -> Tensor:
        return self.model(**self.own_inputs([branch])).logits[0]

    def _before_projection(self, row: Row) -> tuple[Tensor, Tensor]:
        """The targets' last hidden states, and what the model's head makes of them for its output layer."""

        def project_nothing(layer: nn.Module, inputs: tuple[Tensor]) -> Tensor:
            seen.append(inputs[0][0])
            return inputs[0][:, :0]

        with (
            self.only_targets(row) as seen,
            self.model.get_output_embeddings().register_forward_pre_hook(project_nothing),
        ):
            self.run(self.model, row)
        hidden, transformed = seen
        return hidden, transformed

    def _alone(self, branch: Branch) -> Tensor:
        rows, labels = self.ids(branch.rows), self.ids(branch.labels)
        output = self.model(**self.own_inputs([branch]), output_hidden_states=True)
        values = _judged(output.logits[0, rows], labels)
        return self._with_order(values, output.hidden_states[-1][0, rows], rows, labels)

    def _with_order(self, values: Tensor, hidden: Tensor, positions: Tensor, labels: Tensor) -> Tensor:
        if "order" not in self.heads:
            return values
        # Both heads run on every target: that costs under 1%, and needs no wait for a GPU.
        is_first = positions == 0
        return torch.where(is_first[:, None], _judged(self.heads["order"](hidden), labels * is_first), values)


def _judged(logits: Tensor, labels: Tensor) -> Tensor:
    is_likeliest = logits.detach().gather(1, labels[:, None])[:, 0] >= logits.detach().amax(-1)
    log_probs = UNCHANGED.of_labels(logits, labels)
    return torch.stack([log_probs, is_likeliest.to(log_probs.dtype)], 1)
