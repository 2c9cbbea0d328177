"""The parts of `run.py` that need torch."""

import math
import sys

import torch
import transformers
from timing import seconds
from tokenizers import Tokenizer, models, pre_tokenizers

from ringwood.data.templates import PLAIN


def copy(name, task, model_folder, scorer_folder):
    """A scorer is saved once, so that both sides start from the same new head."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    auto = transformers.AutoModelForMaskedLM if tokenizer.mask_token else transformers.AutoModelForCausalLM
    copies = {model_folder: auto.from_pretrained(name)}
    if task in ("reward", "ppo"):
        auto = transformers.AutoModelForSequenceClassification
        copies[scorer_folder] = auto.from_pretrained(name, num_labels=1)
    if not (tokenizer.chat_template or tokenizer.mask_token):  # The peers need both, and GPT-2 has neither.
        tokenizer.chat_template = PLAIN
        tokenizer.pad_token = tokenizer.unk_token = tokenizer.convert_ids_to_tokens(188)  # The byte 0.
    for folder, model in copies.items():
        model.config.pad_token_id = tokenizer.pad_token_id
        model.save_pretrained(folder)
        tokenizer.save_pretrained(folder)


def make(folder, layers, width, words):
    """A random Llama, and a tokenizer whose words are w0, w1 and so on."""
    specials = {"unk_token": "<unk>", "pad_token": "<pad>", "eos_token": "</s>"}
    tokens = [*specials.values(), "User:", "Assistant:", *(f"w{index}" for index in range(int(words)))]
    core = Tokenizer(models.WordLevel({token: index for index, token in enumerate(tokens)}, "<unk>"))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core, **specials)
    tokenizer.chat_template = PLAIN
    tokenizer.save_pretrained(folder)
    config = transformers.LlamaConfig(
        vocab_size=math.ceil(len(tokens) / 128) * 128,
        hidden_size=int(width),
        intermediate_size=4 * int(width),
        num_hidden_layers=int(layers),
        num_attention_heads=int(width) // 64,
        num_key_value_heads=max(int(width) // 256, 1),
        tie_word_embeddings=True,
        bos_token_id=None,
        pad_token_id=1,
        eos_token_id=2,
    )
    transformers.LlamaForCausalLM(config).save_pretrained(folder)


def limit(device):
    """Operations a second in a large product, at best."""
    side, dtype = (8192, torch.bfloat16) if device == "cuda" else (2048, torch.float32)
    left, right, result = torch.randn(3, side, side, device=device, dtype=dtype)

    def product():
        torch.mm(left, right, out=result)[0, 0].item()

    print(2 * side**3 / min(seconds(product) for _ in range(10)))


if __name__ == "__main__":
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    transformers.set_seed(0)
    {"copy": copy, "make": make, "limit": limit}[sys.argv[1]](*sys.argv[2:])
