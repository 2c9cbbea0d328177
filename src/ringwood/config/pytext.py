"""A PyText config, in its old or new form -> ours."""

from collections.abc import Iterator
from typing import Any

from ringwood.errors import InputError

TASKS = {
    "DocClassificationTask": "classify",
    "DocumentClassificationTask": "classify",
    "WordTaggingTask": "tag",
    "IntentSlotTask": "tag",
    "JointTextTask": "tag",
}
# PyText's own defaults for what we have no setting for. Written out in a config, they change nothing.
DEFAULTS = {
    "bidirectional": True, "lowercase": True, "split_regex": r"\s+", "lowercase_tokens": True,
    "vocab_from_train_data": True, "build_from_data": True, "build_vocab": True, "pooling_type": "max",
    "embedding_init_strategy": "random", "activation": "relu", "pack_sequence": True, "min_freq": 1,
    "delimiter": " ", "cpu_only": False, "export_input_names": ["tokens_vals"], "use_bias": True,
    "bias": True,
}  # fmt: skip
# Anything else under these would train another model than the one asked for.
SHAPING = (
    "model",
    "features",
    "featurizer",
    "labels",
    "optimizer",
    "scheduler",
    "sparsifier",
    "load_snapshot_path",
)
METRICS = {"accuracy": "accuracy", "macro-f1": "macro_f1", "loss": "loss", "mcc": "mcc", "roc-auc": "roc_auc"}
WORD_LAYERS = ("WordTaggingOutputLayer", "CRFOutputLayer")
EXPORTS = ("export_onnx_path", "export_caffe2_path", "export_torchscript_path")


def is_pytext(values: Any) -> bool:
    return isinstance(values, dict) and (
        isinstance(values.get("task"), dict) or isinstance(values.get("config"), dict)
    )


class Node:
    """A block of the config, from which each key is taken as it is understood."""

    def __init__(self, values: Any, path: str) -> None:
        if not isinstance(values, dict | None):
            raise InputError(f"{path} must be a block of keys, not {values!r:.40}.")
        self.values: dict[str, Any] = dict(values or {})
        self.path = path
        self.children: list[Node] = []
        self.is_given = values is not None

    def take(self, key: str, default: Any = None) -> Any:
        value = self.values.pop(key, None)
        return default if value is None else value

    def child(self, key: str) -> Node:
        self.children.append(Node(self.take(key), f"{self.path}.{key}".lstrip(".")))
        return self.children[-1]

    def choice(self, key: str, *classes: str) -> tuple[str, Node]:
        """One of `classes`, named in any case. The first is the default, which needs no name."""
        node = self.child(key)
        if len(node.values) == 1 and isinstance(next(iter(node.values.values())), dict):
            (name,) = node.values
            if known := [each for each in classes if each.lower() == name.lower()]:
                return known[0], node.child(name)
            if name[:1].isupper():
                raise InputError(f"{node.path} is {name}, which Ringwood lacks. It has {', '.join(classes)}.")
        return classes[0], node

    def left(self) -> Iterator[str]:
        """The keys that were not taken, and that do not merely restate a default."""
        for key, value in self.values.items():
            if isinstance(value, dict) and value:
                yield from Node(value, f"{self.path}.{key}".lstrip(".")).left()
            elif value != DEFAULTS[key] if key in DEFAULTS else value or (value == {} and key[:1].isupper()):
                yield f"{self.path}.{key}".lstrip(".")
        for child in self.children:
            yield from child.left()


def convert(values: dict[str, Any], output: str) -> tuple[dict[str, Any], str]:
    """Our config, and a notice of what differs."""
    top = Node(values.get("config", values), "")
    top.take("version")
    name, task = top.choice("task", *TASKS)
    is_joint = name in ("IntentSlotTask", "JointTextTask")
    config: dict[str, Any] = {"task": TASKS[name], "output": output, "seed": top.take("random_seed", 0)}
    config["data"], batching = _old_data(task) if "data_handler" in task.values else _new_data(task)
    config["train"] = _train(task, top, TASKS[name], batching)
    _model(task, config, is_joint=is_joint)
    if (processes := top.take("distributed_world_size", 1)) not in (1, "1"):
        config["parallel"] = {"processes": processes}

    exports = top.child("export")
    paths = [key for node in (top, exports) for key in EXPORTS if node.take(key)]
    notices = []
    if paths:
        config["export"] = "onnx"
        notices.append(
            f"In place of Caffe2 and TorchScript ({', '.join(paths)}), ONNX is written to {output}/onnx."
        )
    left = list(top.left())
    if lacking := [key for key in left if set(key.split(".")) & set(SHAPING)]:
        raise InputError(
            f"Ringwood lacks {', '.join(lacking)}, which would change the model. Remove it to go on without."
        )
    if left:
        notices.append(f"These keys have no effect: {', '.join(left)}.")
    return config, " ".join(["Read as a PyText config.", *notices])


def _old_data(task: Node) -> tuple[dict[str, Any], Node]:
    """The `data` block, and the node that says how to make batches."""
    handler = task.child("data_handler")
    data = {part: path for part in ("train", "eval", "test") if (path := handler.take(f"{part}_path"))}
    data |= {"format": "tsv", "quoted": False}
    data["header"] = handler.take("columns_to_read", ["doc_label", "text", "dict_feat"])
    if int(length := handler.take("max_seq_len", -1)) > 0:
        data["max_length"] = int(length) + 1  # For [CLS].
    return data, handler


def _new_data(task: Node) -> tuple[dict[str, Any], Node]:
    _, block = task.choice("data", "Data")
    _, source = block.choice("source", "TSVDataSource")
    data = {part: path for part in ("train", "eval", "test") if (path := source.take(f"{part}_filename"))}
    data |= {
        "format": "tsv",
        "delimiter": source.take("delimiter", "\t"),
        "quoted": source.take("quoted", False),
    }
    data["header"] = source.take("field_names", True)
    return data, block.choice("batcher", "PoolingBatcher", "Batcher")[1]


def _train(task: Node, top: Node, kind: str, batching: Node) -> dict[str, Any]:
    _, trainer = task.choice("trainer", "TaskTrainer", "Trainer")
    _, optimizer = (task if "optimizer" in task.values else trainer).choice("optimizer", "Adam", "AdamW")
    if str(name := optimizer.take("type", "adam")).lower() != "adam":
        raise InputError(f"{optimizer.path}.type is {name}, which Ringwood lacks. It has Adam.")
    train = {
        "epochs": trainer.take("epochs", 10),
        "batch_size": int(batching.take("train_batch_size", 16))
        * int(trainer.take("num_accumulated_batches", 1)),
        "lr": optimizer.take("lr", 1e-3),
        "weight_decay": optimizer.take("weight_decay", 1e-5),
        "clip": trainer.take("max_clip_norm"),
        "schedule": "constant",
        "warmup": 0,
    }
    if int(patience := trainer.take("early_stop_after", 0)):
        train["patience"] = patience
    if not batching.take("shuffle", True):
        train["shuffle"] = False
    if not top.take("use_cuda_if_available", True):
        train["device"] = "cpu"
    _, reporter = task.choice(
        "metric_reporter",
        "ClassificationMetricReporter",
        "IntentSlotMetricReporter",
        "SequenceTaggingMetricReporter",
    )
    if kind == "classify" and (metric := reporter.take("model_select_metric")):
        if (key := str(metric).lower().replace("_", "-")) not in METRICS:
            raise InputError(
                f"{reporter.path}.model_select_metric is {metric}. Ringwood has {', '.join(METRICS)}."
            )
        train["select_by"] = METRICS[key]
    if not all([trainer.take("do_eval", True), trainer.take("load_best_model_after_train", True)]):
        train["select_by"] = "last"
        train.pop("patience", None)
    return train


def _model(task: Node, config: dict[str, Any], *, is_joint: bool) -> None:
    _, model = task.choice("model", "DocModel", "WordTaggingModel", "IntentSlotModel", "JointModel")
    features = task.child("features")
    embedding = (
        features.child("word_feat")
        if features.is_given
        else model.choice("word_embedding" if is_joint else "embedding", "WordEmbedding")[1]
    )
    architecture, settings = _representation(model)
    settings |= {
        "embedding_size": int(embedding.take("embed_dim", 100)),
        "word_dropout": 0.0,
        "split_at_spaces": True,
    }
    if (count := int(embedding.take("min_freq", 1))) > 1:
        settings["min_count"] = count
    config["model"] = {"architecture": architecture, "settings": settings}
    if vectors := embedding.take("pretrained_embeddings_path"):
        config["model"]["vectors"] = vectors
    _inputs(model.child("inputs"), features.child("dense_feat"), config["data"])

    name, layer = model.choice(
        "output_layer", "ClassificationOutputLayer", *WORD_LAYERS, "IntentSlotOutputLayer"
    )
    word_name, words = layer.choice("word_output", *WORD_LAYERS)
    for each in (layer, words, layer.choice("doc_output", "ClassificationOutputLayer")[1]):
        each.choice("loss", "CrossEntropyLoss")
    if config["task"] == "classify":
        config["classify"] = {"kind": "single", "smoothing": 0.0}
        if weights := layer.take("label_weights"):
            config["classify"]["class_weights"] = weights
        return
    config["tag"] = {"intent": is_joint, "crf": "CRFOutputLayer" in (name, word_name)}
    if is_joint:
        config["tag"]["intent_weight"] = model.take("default_doc_loss_weight", 0.2)
        config["tag"]["tag_weight"] = model.take("default_word_loss_weight", 0.5)


def _representation(model: Node) -> tuple[str, dict[str, Any]]:
    lstms = ("BiLSTMDocAttention", "BiLSTMSlotAttention", "BiLSTMDocSlotAttention")
    name, block = model.choice("representation", *lstms, "DocNNRepresentation")
    dropout = {"dropout": float(block.take("dropout", 0.4))}
    if name == "DocNNRepresentation":
        cnn = block.child("cnn")
        widths = [int(width) for width in cnn.take("kernel_sizes", [3, 4])]
        return "cnn", dropout | {"widths": widths, "filters": int(cnn.take("kernel_num", 100))}
    _, lstm = block.choice("lstm", "BiLSTM")
    _, pooling = block.choice("pooling", "SelfAttention")
    for part in (lstm, pooling):  # We have one rate, which the inner ones may restate.
        if float(part.values.get("dropout", -1)) in (0.4, dropout["dropout"]):
            part.take("dropout")
    return "bilstm", dropout | {
        "units": int(lstm.take("lstm_dim", 32)),
        "layers": int(lstm.take("num_layers", 1)),
        "attention_size": int(pooling.take("attn_dimension", 64)),
    }


def _inputs(inputs: Node, old_dense: Node, data: dict[str, Any]) -> None:
    _, tokens = inputs.choice("tokens", "TokenTensorizer")
    tokens.choice("tokenizer", "Tokenizer")
    if length := tokens.take("max_seq_len"):
        data["max_length"] = int(length) + 1
    dense = inputs.choice("dense", "FloatListTensorizer")[1]
    labels = inputs.choice("labels", "LabelTensorizer", "SlotLabelTensorizer")[1]
    slots = inputs.choice("word_labels", "SlotLabelTensorizer")[1]
    intents = inputs.choice("doc_labels", "LabelTensorizer")[1]
    named = {
        "text": tokens.take("column"),
        "label": labels.take("column") or intents.take("column"),
        "tags": labels.take("slot_column") or slots.take("slot_column"),
        "dense": "dense_feat" if old_dense.is_given else dense.take("column"),
    }
    for block in (dense, old_dense):  # We always check the vectors' lengths, and standardize them.
        for key in ("dim", "error_check", "normalize"):
            block.take(key)
    columns = {role: name for role, name in named.items() if name}
    # PyText reads only the columns that the model asks for, and we would find this one by its name.
    if not (named["dense"] or dense.is_given) and (data["header"] is True or "dense" in data["header"]):
        columns["dense"] = []
    if columns:
        data["columns"] = columns
