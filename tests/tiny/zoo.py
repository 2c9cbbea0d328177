"""Tokenizers and models."""

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from tiny.records import WORDS

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
GROUPED = SIZES | {"intermediate_size": 48, "num_key_value_heads": 2, "max_position_embeddings": 256}
ENCODER = SIZES | {"intermediate_size": 48, "max_position_embeddings": 256}
ARCHITECTURES = {
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 256},
    "opt": SIZES | {"ffn_dim": 48, "word_embed_proj_dim": 32, "max_position_embeddings": 256},
    "llama": GROUPED,
    "qwen3": GROUPED | {"head_dim": 8},
    "mistral": GROUPED | {"sliding_window": 5},
    "bloom": {"hidden_size": 32, "n_layer": 2, "n_head": 4},
    "gemma2": GROUPED | {"head_dim": 8},
    "granite": GROUPED | {"logits_scaling": 3.0},
    "bert": ENCODER,
    "roberta": ENCODER | {"type_vocab_size": 1},
    "distilbert": {"dim": 32, "n_layers": 2, "n_heads": 4, "hidden_dim": 48, "max_position_embeddings": 256},
    "modernbert": ENCODER | {"local_attention": 6, "cls_token_id": 2, "sep_token_id": 3},
    "mpnet": ENCODER,
}
ENCODERS = ["bert", "roberta", "distilbert", "modernbert", "mpnet"]  # The last has attention of its own.
EAGER = {"attn_implementation": "eager"}
FAMILIES = ["gpt2", "opt", "llama", "qwen3", "mistral", "bloom"]


def tokenizer(kind="gpt2"):
    """`gpt2`: EOS alone. `chatml`: a template and a pad token. `llama`: BOS, and SentencePiece's spaces."""
    if kind == "bert":
        return _wordpiece()
    specials = {
        "gpt2": {"eos_token": "<|endoftext|>"},
        "chatml": {"pad_token": "<pad>", "bos_token": "<|im_start|>", "eos_token": "<|im_end|>"},
        "llama": {"bos_token": "<s>", "eos_token": "</s>"},
    }[kind]
    core = Tokenizer(models.BPE())
    if kind == "llama":
        core.pre_tokenizer, core.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
        alphabet = [chr(code) for code in range(33, 127)] + ["\n"]
    else:
        core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        core.decoder, alphabet = decoders.ByteLevel(), pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        special_tokens=list(specials.values()), initial_alphabet=alphabet, show_progress=False
    )
    core.train_from_iterator([" ".join(["", *WORDS, "46", "$46", "user", "assistant"])], trainer)
    if kind == "llama":
        core.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    template = CHATML if kind == "chatml" else None
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, chat_template=template, **specials)


def _wordpiece():
    letters = "abcdefghijklmnopqrstuvwxyz"
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS, *letters[1:], ".", ","]
    tokens += [f"##{letter}" for letter in letters]
    return transformers.BertTokenizer(vocab={token: index for index, token in enumerate(tokens)})


class Zoo:
    """Model folders, each made when first asked for."""

    def __init__(self, folder):
        self.folder = folder

    def __call__(self, architecture="llama", vocabulary=None, *, labels=None, **settings):
        is_encoder = architecture in ENCODERS
        vocabulary = vocabulary or ("bert" if is_encoder else "chatml")
        folder = self.folder / "-".join(map(str, [architecture, vocabulary, labels, *settings.values()]))
        if not folder.exists():
            words = tokenizer(vocabulary)
            ids = {key: getattr(words, key) for key in ("bos_token_id", "eos_token_id", "pad_token_id")}
            # Large initial weights, so that attention is far from uniform and its mistakes show.
            spread = {"init_std" if architecture == "opt" else "initializer_range": 0.2}
            values = ARCHITECTURES[architecture] | ids | spread | {"vocab_size": len(words)} | settings
            config = transformers.AutoConfig.for_model(architecture, **values)
            auto = transformers.AutoModelForMaskedLM if is_encoder else transformers.AutoModelForCausalLM
            if labels:
                config.num_labels, auto = labels, transformers.AutoModelForSequenceClassification
            torch.manual_seed(labels or 0)
            auto.from_config(config).save_pretrained(folder)
            words.save_pretrained(folder)
        return str(folder)


def plain(folder, **options):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, **EAGER | options)


def plain_scorer(folder, **options):
    auto = transformers.AutoModelForSequenceClassification
    return auto.from_pretrained(folder, **EAGER | options)
