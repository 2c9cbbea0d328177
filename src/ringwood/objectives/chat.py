"""What the tasks that train on chats have in common: a template, and a reader of records."""

from functools import cached_property
from typing import Any, ClassVar, override

from ringwood.config.data import DataConfig
from ringwood.config.withheld import SECRET
from ringwood.data import cache, store
from ringwood.data.dataset import sources
from ringwood.data.examples import Examples
from ringwood.data.files import Source
from ringwood.data.readers import ChatReader
from ringwood.data.rendering import Renderer
from ringwood.data.templates import set_template
from ringwood.models import building
from ringwood.models.loading import ModelSource
from ringwood.models.networks import LanguageModel
from ringwood.models.runner import Runner
from ringwood.objectives.base import Objective

# By default. Past it, a stray record would cost more than all the others.
LONGEST_CHAT = 32_768


class ChatObjective(Objective):
    reader: ClassVar[type[ChatReader[Any]]]

    def __init__(self, runner: Runner) -> None:
        self.runner, self.config = runner, runner.config
        self.inherited = self._prompting_of(self.model_source()) if runner.learning else {}
        runner.config = self.config.model_copy(
            update={"data": self.config.data.model_copy(update=self.inherited)}
        )
        super().__init__(runner)

    def _prompting_of(self, source: ModelSource) -> dict[str, Any]:
        """A model goes on training under the system message and the variables that it is used with."""
        saved, own, found = source.about.get("data", {}), self.config.data, {}
        if saved.get("system") and own.system is None:
            found["system"] = saved["system"]
        if saved.get("template_kwargs") and not self.config.model.chat_template:
            found["template_kwargs"] = saved["template_kwargs"] | own.template_kwargs
        return found

    @override
    def findings(self) -> list[str]:
        return [
            f"`data.{key}` is the starting model's: {value!r:.200}" for key, value in self.inherited.items()
        ]

    @override
    def length_limit(self, block: str, settings: DataConfig, default: int) -> int:
        """A chat is not cut while the model has room for it."""
        follows_the_model = block == "data" and self.config.defaults > 1
        return super().length_limit(block, settings, LONGEST_CHAT if follows_the_model else default)

    @override
    def read(self, source: Source) -> Examples:
        reader = self.reader(source.settings, self.record_limit(), self.renderer)
        return store.load(source, reader, self.runner.mesh)

    def load_policy(self, *, dropout: bool) -> LanguageModel:
        policy = building.language_model(self.source, self.dtype, dropout=dropout)
        for token in reversed(self.renderer.end_tokens):
            policy.end_answers_with(token)
        self.model = self.train("model", policy, self.config.train.lr)
        return policy

    @override
    def about(self) -> dict[str, Any]:
        """How to prompt the model as it was trained."""
        keys = {"system", "columns", "template_kwargs", "separator", "header"}
        reading = self.config.data.model_dump(include=keys, exclude_defaults=True)
        if variables := reading.get("template_kwargs"):
            reading["template_kwargs"] = {
                name: variables[name] for name in variables if not SECRET.fullmatch(name)
            }
        return {name: block for name, block in [("data", reading), ("rollout", self.answering())] if block}

    def answering(self) -> dict[str, Any]:
        """No answer that it was trained on is longer than the longest sequence."""
        earlier = self.source.about.get("rollout", {})
        return earlier | {
            "max_new_tokens": max(int(self.data.train.lengths.max()), earlier.get("max_new_tokens") or 0)
        }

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
        return Renderer(tokenizer, self.config.data.template_kwargs, reads_pairs=self.reads_pairs())

    def reads_pairs(self) -> bool:
        return False

    def _is_continuation(self) -> bool:
        """Whether all the records are bare prompts to continue. The first release judged by the first."""
        source = sources("data", self.config.data)["train"]
        bare = map(self.reader.continues, store.parsed(source, self.reader))
        if self.config.defaults == 1:
            return next(bare, False)
        # Only a file of bare prompts is read to its end, and that is done once.
        entry = cache.entry(source.settings, source.identity(), source.settings.reading, self.reader.__name__)
        return cache.remembered(entry, lambda: all(bare))
