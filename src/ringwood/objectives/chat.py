"""What the tasks that train on chats have in common: a template, and a reader of records."""

from functools import cached_property
from typing import Any, ClassVar, override

from ringwood.data import store
from ringwood.data.dataset import sources
from ringwood.data.examples import Examples
from ringwood.data.files import Source
from ringwood.data.readers import ChatReader
from ringwood.data.rendering import Renderer
from ringwood.data.templates import set_template
from ringwood.models import building
from ringwood.models.networks import LanguageModel
from ringwood.objectives.base import Objective


class ChatObjective(Objective):
    reader: ClassVar[type[ChatReader[Any]]]

    @override
    def read(self, source: Source) -> Examples:
        reader = self.reader(source.settings, self.record_limit(), self.renderer)
        return store.load(source, reader, self.runner.mesh)

    def load_policy(self, *, dropout: bool) -> LanguageModel:
        policy = building.language_model(self.source, self.dtype, dropout=dropout)
        policy.end_answers_with(self.renderer.end_token)
        self.model = self.train("model", policy, self.config.train.lr)
        return policy

    def record_limit(self) -> int:
        return self.max_length

    def needs_template(self) -> bool:
        return True

    @cached_property
    def renderer(self) -> Renderer:
        tokenizer, choice = self.source.tokenizer, self.config.model.chat_template
        if not choice and not tokenizer.chat_template and self.needs_template():
            choice = "verbatim" if self._is_continuation() else "plain"
        if choice:
            set_template(tokenizer, choice)
        return Renderer(tokenizer)

    def _is_continuation(self) -> bool:
        """Whether the data are bare prompts to continue, to judge by the first record."""
        records = store.parsed(sources("data", self.config.data)["train"], self.reader)
        return next(map(self.reader.continues, records), False)
