"""Tiny tokenizers, models and data, made on the spot so that the tests need no download."""

import json
import random
from pathlib import Path

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from torch.distributed.tensor import DTensor

from ringwood.config.stages import load_stages
from ringwood.parallel.mesh import Mesh
from ringwood.training.trainer import Trainer

WORDS = "the a cat dog bird sat ran flew on under near red small old mat tree house good bad".split()  # noqa: SIM905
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


def sentence(rng, shortest=2, longest=9):
    return " ".join(rng.choices(WORDS, k=rng.randint(shortest, longest)))


def chats(count, seed=0):
    rng = random.Random(seed)
    return [chat(sentence(rng), sentence(rng, 1, 14)) for _ in range(count)]


def chat(*turns):
    return {"messages": [{"role": ("user", "assistant")[i % 2], "content": t} for i, t in enumerate(turns)]}


def pairs(count, seed=0):
    rng = random.Random(seed)
    return [
        {"instruction": sentence(rng), "chosen": f"good {sentence(rng)}", "rejected": f"bad {sentence(rng)}"}
        for _ in range(count)
    ]


def verdicts(count, seed=0):
    return [each | {"label": index % 3 > 0} for index, each in enumerate(chats(count, seed))]


def prompts(count, seed=0):
    rng = random.Random(seed)
    return [{"question": sentence(rng, 1, 12)} for _ in range(count)]


def documents(count, seed=0):
    rng = random.Random(seed)
    return [{"text": sentence(rng, 3, 30)} for _ in range(count)]


def stories(count, seed=0):
    """Documents of several sentences, with words of several pieces."""
    rng = random.Random(seed)
    return [
        {"text": " ".join(f"{sentence(rng)} {rng.choice(WORDS)}ish." for _ in range(rng.randint(1, 4)))}
        for _ in range(count)
    ]


def labelled(count, seed=0):
    rng = random.Random(seed)
    labels = [("cat", "dog", "bird")[index % 3] for index in range(count)]
    return [
        {
            "text": f"{' '.join(rng.choices(WORDS[5:], k=rng.randint(0, 9)))} {label}",
            "label": label,
            "dense": [rng.random(), 5],
        }
        for label in labels
    ]


def tagged(count, seed=0):
    """Animals are slots, and the intent is the first word."""
    rng = random.Random(seed)
    texts = [
        [rng.choice(["good", "bad"]), *rng.choices([*WORDS[:8], "catfish"], k=rng.randint(1, 8))]
        for _ in range(count)
    ]
    kinds = {"cat": "B-pet", "dog": "B-pet", "bird": "B-wild", "catfish": "B-wild"}
    return [
        {"tokens": words, "tags": [kinds.get(w, "O") for w in words], "label": words[0]} for words in texts
    ]


def small(architecture):
    sizes = {"filters": 12, "widths": [1, 2, 3]} if architecture == "cnn" else {"units": 8, "layers": 2}
    return {"name": None, "architecture": architecture, "settings": sizes | {"embedding_size": 16}}


def vowels(completions, **columns):
    """A reward function."""
    return [sum(map(text.count, "aeiou")) / 4 for text in completions]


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


def settings(task, zoo, output, **changes):
    """A config that trains in a moment. A change to a block is merged into it."""
    records = {
        "mlm": stories,
        "lm": documents,
        "sft": chats,
        "reward": pairs,
        "dpo": pairs,
        "kto": verdicts,
        "ppo": prompts,
        "grpo": prompts,
        "classify": labelled,
        "tag": tagged,
    }[task](7)
    values = {
        "task": task,
        "output": str(output),
        "model": {"name": zoo()},
        "data": {"train": records},
        "train": {"steps": 2, "batch_size": 4, "lr": 1e-3, "device": "cpu", "report": False},
    }
    if task in ("mlm", "classify", "tag"):
        values["model"] = {"name": zoo("bert"), "dropout": 0.0}
    if task in ("ppo", "grpo"):
        values |= {"rollout": {"max_new_tokens": 6}, "rewards": [{"function": "tiny:vowels"}]}
    return merged(values, changes)


# BERT's key biases have a gradient of zero. In float32, Adam scales its rounding noise up to the whole rate.
WIDE = {"train": {"precision": "float64"}}
LORA_AND_PTX = WIDE | {"model": {"lora": {"rank": 2}}, "ptx": {"data": documents(5), "batch_size": 1}}
GROUPS = {"rollout": {"samples": 3, "stop": "a"}}

# Every kind of run. Each must pass the layout test and the resume test.
VARIANTS = {
    "mlm": lambda zoo: ("mlm", {"model": {"name": zoo("modernbert")}}),
    "mlm with order": lambda zoo: (
        "mlm",
        {"mlm": {"sentence_order": True}, "data": {"max_length": 64}} | WIDE,
    ),
    "classify": lambda zoo: ("classify", {"classify": {"class_weights": "balanced"}} | WIDE),
    "classify with cnn": lambda zoo: ("classify", {"model": small("cnn")}),
    "tag": lambda zoo: ("tag", {"tag": {"crf": True}} | WIDE),
    "tag with bilstm": lambda zoo: ("tag", {"model": small("bilstm"), "tag": {"crf": True}} | WIDE),
    "lm": lambda zoo: ("lm", {"data": {"max_length": 20}}),
    "sft": lambda zoo: ("sft", {"model": {"name": zoo("mistral")}, "ptx": {"data": documents(5)}}),
    "reward": lambda zoo: ("reward", {}),
    "ppo": lambda zoo: (
        "ppo",
        {
            "train": {"precision": "float64"},
            "rollout": {"samples": 2, "stop": "a"},
            "rewards": [{"function": "tiny:vowels"}, {"model": zoo(labels=1)}],
            "ppo": {"passes": 2, "minibatches": 2},
            "ptx": {"data": documents(5), "batch_size": 3},
        },
    ),
    "dpo": lambda zoo: ("dpo", {}),
    "dpo with lora and ptx": lambda zoo: ("dpo", LORA_AND_PTX),
    "kto": lambda zoo: ("kto", WIDE),
    "kto with lora and ptx": lambda zoo: ("kto", LORA_AND_PTX),
    "grpo": lambda zoo: ("grpo", GROUPS | WIDE),
    "grpo with lora and ptx": lambda zoo: (
        "grpo",
        GROUPS | LORA_AND_PTX | {"grpo": {"kl_coef": 0.1, "passes": 2}},
    ),
}


def variant(name, zoo, output, **changes):
    """One of VARIANTS, with held-out data, a short last step and several micro-batches."""
    task, own = VARIANTS[name](zoo)
    values = settings(
        task, zoo, output, train={"micro_tokens": 40}, data={"eval": settings(task, zoo, "")["data"]["train"]}
    )
    return merged(merged(values, own), changes)


def merged(values, changes):
    return values | {
        key: values.get(key, {}) | value if isinstance(value, dict) else value
        for key, value in changes.items()
    }


def trainer(values, mesh=None):
    (config,) = load_stages(values).values()
    return Trainer(config, mesh or Mesh())


def gradients(trainer, step=1):
    """Run a step, and return its metrics and the gradient that each weight was last updated with."""
    found = {}

    def record(name, optimizer):
        found.update({f"{name}.{key}": whole(weight.grad) for key, weight in optimizer.weights.items()})

    for name, optimizer in trainer.optimizers.items():
        optimizer.adamw.register_step_pre_hook(lambda *_, name=name, of=optimizer: record(name, of))
    return trainer.step(step), found


def weights(trainer):
    optimizers = trainer.optimizers.items()
    return {
        f"{name}.{key}": whole(weight) for name, each in optimizers for key, weight in each.weights.items()
    }


def whole(tensor):
    return (tensor.full_tensor() if isinstance(tensor, DTensor) else tensor).detach().clone()


def write_lines(path, records):
    Path(path).write_text("".join(json.dumps(record) + "\n" for record in records))
    return str(path)


def read_lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def log_probs(model, tokens):
    """Plain transformers' log-probability of each token after the first."""
    tokens = torch.as_tensor(tokens, dtype=torch.int64)
    return model(input_ids=tokens[None]).logits[0, :-1].log_softmax(-1).gather(1, tokens[1:, None])[:, 0]


def plain(folder, **options):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, **EAGER | options)


def plain_scorer(folder, **options):
    auto = transformers.AutoModelForSequenceClassification
    return auto.from_pretrained(folder, **EAGER | options)
