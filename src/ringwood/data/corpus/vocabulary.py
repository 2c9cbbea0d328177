"""Tokenizers that come from no model: a bare `vocab.txt`, one trained on the corpus, or synthetic words."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import AutoTokenizer, BertTokenizer, PreTrainedTokenizerBase, PreTrainedTokenizerFast

from ringwood.config.schema import Config
from ringwood.console import say
from ringwood.data import cache
from ringwood.data.corpus import synthetic
from ringwood.data.corpus.texts import pieces, text_or_nothing
from ringwood.data.files import Source
from ringwood.errors import InputError, first_line
from ringwood.parallel.mesh import Mesh

SPECIALS = {"pad": "[PAD]", "unk": "[UNK]", "cls": "[CLS]", "sep": "[SEP]", "mask": "[MASK]"}
DEFAULT_SIZE = 32_000
# More text than this hardly changes a vocabulary.
SAMPLE_CHARACTERS = 200_000_000


def own_tokenizer(config: Config, mesh: Mesh) -> PreTrainedTokenizerBase | None:
    """None where the tokenizer is a model's, on the hub or in a folder."""
    choice = config.model.tokenizer
    if choice == "train":
        return AutoTokenizer.from_pretrained(mesh.once_on_each_machine(lambda: _trained(config)))
    if choice and choice.endswith(".txt"):
        return _word_pieces(_read_vocabulary(Path(choice)))
    if not choice and config.model.architecture:
        return _word_pieces([*SPECIALS.values(), *(f"w{index}" for index in range(synthetic.WORDS))])
    return None


def _read_vocabulary(path: Path) -> list[str]:
    try:
        tokens = path.read_text(encoding="utf-8-sig").rstrip("\n").split("\n")
    except (OSError, UnicodeError) as error:
        raise InputError(f"`model.tokenizer`: cannot read {path}: {first_line(error)}.") from None
    if missing := [token for token in SPECIALS.values() if token not in tokens]:
        raise InputError(f"`model.tokenizer`: {path} is not a WordPiece vocabulary: it has no {missing[0]}.")
    return tokens


def _word_pieces(tokens: list[str]) -> PreTrainedTokenizerBase:
    is_cased = any(token != token.lower() and token.isascii() and token.isalpha() for token in tokens)
    vocabulary = {token: index for index, token in enumerate(tokens)}
    marks = {"bos_token": SPECIALS["cls"], "eos_token": SPECIALS["sep"]}
    return BertTokenizer(vocab=vocabulary, do_lower_case=not is_cased, **marks)


def _trained(config: Config) -> Path:
    """Byte-level BPE: it loses no character and, unlike WordPiece, trains to the same result every time."""
    source = Source("data.train", config.data.train, config.data)
    if source.is_synthetic or source.has_megatron_files:
        raise InputError("`model.tokenizer`: training one needs text in `data.train`. Name a tokenizer.")
    size = config.model.settings.get("vocab_size", DEFAULT_SIZE)
    reading = config.data.reading
    entry = cache.entry(config.data, source.identity(), reading, size, config.task)

    def train(folder: Path) -> None:
        say(f"Training a tokenizer of up to {size:,} tokens")
        _byte_pairs(_sample(source), size, causal=config.task == "lm").save_pretrained(folder)

    return cache.made(entry, train)


def _byte_pairs(texts: Iterator[str], size: int, *, causal: bool) -> PreTrainedTokenizerBase:
    names = {"pad": "[PAD]", "eos": "<|endoftext|>"} if causal else SPECIALS
    # The mask stands for a word together with the space before it.
    specials = {f"{role}_token": AddedToken(text, lstrip=role == "mask") for role, text in names.items()}
    core = Tokenizer(models.BPE())
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        special_tokens=list(specials.values()),
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    core.train_from_iterator(texts, trainer)
    if not causal:
        sep, cls = ((names[role], core.get_vocab()[names[role]]) for role in ("sep", "cls"))
        core.post_processor = processors.BertProcessing(sep, cls)
    return PreTrainedTokenizerFast(tokenizer_object=core, **specials)


def _sample(source: Source) -> Iterator[str]:
    """The start of every file, in equal shares."""
    parts = [source] if source.in_memory else [replace(source, items=[str(path)]) for path in source.files()]
    for part in parts:
        left = SAMPLE_CHARACTERS // len(parts)
        for record in part.records(paragraphs=True):
            text = text_or_nothing(record, part)[:left]
            yield from pieces(text, by_sentence=False)
            if not (left := left - len(text)):
                break
