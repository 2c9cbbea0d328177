"""A classifier or tagger -> a folder that runs without Ringwood, checked as it is written."""

import logging
import re
import shutil
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor, nn

from ringwood import portable
from ringwood.errors import InputError, RunError, first_line, require_extra
from ringwood.hashing import digest_files
from ringwood.inference.opening import open_config
from ringwood.inference.predictors import LabelPredictor
from ringwood.models import labelling
from ringwood.models.about import ABOUT, read_about, write_about
from ringwood.models.drafts import written_whole
from ringwood.models.labellers import Labeller, Tagger
from ringwood.portable import Encoded, Exported, Text
from ringwood.randomness import stream

# Of the largest score, or of 1 if that is more.
TOLERANCE = {"float": 1e-4, "int8": 0.25}
BATCH_SIZE = 32
RUNTIMES = ("onnx", "pt2")


class Padded(nn.Module):
    """Gives [texts, rows, scores]: a row for the whole text and, for a tagger, then one for each token."""

    def __init__(self, network: Labeller) -> None:
        super().__init__()
        self.network = network

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor,
        token_type_ids: Tensor | None = None,
        dense: Tensor | None = None,
    ) -> Tensor:
        inputs = {"input_ids": input_ids, "attention_mask": attention_mask}
        if token_type_ids is not None and self.network.has_types:
            inputs["token_type_ids"] = token_type_ids
        scores = self.network.padded(inputs)
        whole = scores[:, :1]
        if self.network.causal:
            last = attention_mask.sum(1) - 1
            whole = scores.gather(1, last[:, None, None].expand(-1, 1, scores.shape[2]))
        if dense is not None:
            whole = whole + self.network.heads["dense"](dense)[:, None]
        return torch.cat([whole, scores], 1) if isinstance(self.network, Tagger) else whole


def export_model(
    model: str | PathLike[str],
    runtime: Any,
    folder: Path,
    overrides: Sequence[str] = (),
    *,
    int8: bool = False,
) -> float:
    """Returns the largest difference from the model's own scores."""
    if runtime not in RUNTIMES or (int8 and runtime != "onnx"):
        raise InputError("Export to `onnx` or `pt2`. Only `onnx` can be int8.")
    config = open_config(model, [{}], [*overrides, "train.device=cpu"])
    if config.task not in ("classify", "tag"):
        raise InputError(f"{model} is a model for {config.task}. Classifiers and taggers can be exported.")
    require_runtime(runtime)
    if config.model.dtype != "float32" or config.train.precision not in ("auto", "float32"):
        raise InputError("An export is float32. For a smaller one, export to `onnx` with --int8.")
    graph = _earlier_graph(folder, runtime)
    predictor = LabelPredictor(config)
    own, network = predictor.labelling, predictor.network
    own = replace(own, takes_pairs=own.takes_pairs is not False and own.task == "classify")
    texts, encoded = _probe(predictor, own)
    branches = [labelling.branch(network, own, *pair) for pair in zip(texts, encoded, strict=True)]
    expected = [values.numpy() for values in predictor.runner.infer(network, branches)]

    with written_whole(folder, graph) as draft:
        inputs = {
            name: torch.from_numpy(array)
            for name, array in portable.padded(own, texts[2:5], encoded[2:5]).items()
        }
        _write_model(predictor, inputs, runtime, draft, int8=int8)
        _write_tokenizer(predictor, draft / "tokenizer.json")
        shutil.copyfile(portable.__file__, draft / "predict.py")
        # int8 scales its activations by their largest, so in a batch one text would move another's scores.
        about = {"runtime": runtime, "batch_size": 1 if int8 else BATCH_SIZE} | asdict(own)
        write_about(draft / ABOUT, about | {"graph": digest_files([draft / f"model.{runtime}"])})
        return _compare(Exported(draft), texts, encoded, expected, TOLERANCE["int8" if int8 else "float"])


def require_runtime(runtime: str | None) -> None:
    if runtime != "onnx":
        return
    if sys.version_info >= (3, 15) and find_spec("onnxruntime") is None:
        raise InputError(
            "ONNX needs onnxruntime, which has no build for this Python. Use Python 3.14, or export to pt2."
        )
    require_extra("onnx", "onnx", "onnxscript", "onnxruntime")


def _earlier_graph(folder: Path, runtime: str) -> re.Pattern[str]:
    """The files of the graph that an earlier export wrote there. No other folder may be written over."""
    about = read_about(folder / ABOUT)
    graphs = [path for path in folder.glob("model.*") if path.suffix[1:] in RUNTIMES]
    # It is known by its name or, if that has been changed, by its content.
    ours = [
        p for p in graphs if p.suffix[1:] == about.get("runtime") or digest_files([p]) == about.get("graph")
    ]
    in_the_way = set(folder.glob(f"model.{runtime}" if "runtime" in about else "*")) - set(ours)
    if folder.is_file() or in_the_way:
        raise InputError(
            f"{folder} has other files in it. Export to an empty folder, or over an earlier export."
        )
    return re.compile("|".join(rf"{re.escape(path.name)}(\.data)?" for path in ours))


def _write_tokenizer(predictor: LabelPredictor, path: Path) -> None:
    """Set as the model reads, for those who use the file without predict.py."""
    tokenizer = Tokenizer.from_str(predictor.source.tokenizer.backend_tokenizer.to_str())
    tokenizer.no_padding()
    tokenizer.enable_truncation(predictor.labelling.max_length)
    tokenizer.save(str(path))


def _write_model(
    predictor: LabelPredictor, inputs: dict[str, Tensor], runtime: str, folder: Path, *, int8: bool
) -> None:
    network = predictor.network
    if network.flat:
        network.model.set_attn_implementation("eager")
    free = torch.export.Dim.DYNAMIC
    shapes = {name: {0: free} if name == "dense" else {0: free, 1: free} for name in inputs}
    try:
        with _quietly():
            if runtime == "pt2":
                _write_pt2(Padded(network).eval(), inputs, shapes, folder / "model.pt2")
            else:
                _write_onnx(Padded(network).eval(), inputs, shapes, folder / "model.onnx", int8=int8)
    except OSError:
        raise
    except Exception as error:  # The exporters have many errors of their own.
        raise RunError(
            f"PyTorch cannot export {predictor.source.name} to {runtime}: {first_line(error)}"
        ) from error


def _write_pt2(module: nn.Module, inputs: dict[str, Tensor], shapes: Any, path: Path) -> None:
    program = torch.export.export(module, (), inputs, dynamic_shapes=shapes)
    for part in program.graph_module.modules():
        for node in part.graph.nodes if isinstance(part, torch.fx.GraphModule) else ():
            node.meta.pop("stack_trace", None)  # It has this machine's paths.
    torch.export.save(program, path)


def _write_onnx(module: nn.Module, inputs: dict[str, Tensor], shapes: Any, path: Path, *, int8: bool) -> None:
    program = torch.onnx.export(
        module, (), kwargs=inputs, dynamic_shapes=shapes, output_names=["scores"], verbose=False
    )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # Its stack trace has this machine's paths.
    if not int8:
        program.save(path)
        return
    from onnxruntime.quantization import quantize_dynamic

    model = program.model_proto
    # The quantizer transposes weights, and would trip over their recorded shapes.
    del model.graph.value_info[:]
    quantize_dynamic(model, path, per_channel=True, reduce_range=True)


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporters remark on their own internals. What they make is compared with the model."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)


def _probe(predictor: LabelPredictor, own: portable.Labelling) -> tuple[list[Text], list[Encoded]]:
    """Texts of random words, from empty to longer than the model takes."""
    random, tokenizer = stream("export probe"), predictor.source.tokenizer

    def words(count: int) -> str:
        return tokenizer.decode(
            random.integers(min(len(tokenizer), 5000), size=count), skip_special_tokens=True
        )

    texts = [
        Text(
            words(count),
            words(3) if own.takes_pairs and count else None,
            dense=[random.normal(mean, deviation) for mean, deviation in own.dense_scale],
        )
        for count in (0, 1, 5, 9, 14, 40, 2 * min(own.max_length, 512))
    ]
    return texts, predictor.encode(texts)


def _compare(
    exported: Exported, texts: list[Text], encoded: list[Encoded], expected: list[Any], tolerance: float
) -> float:
    worst = 0.0
    for size in {1, min(3, exported.batch_size), exported.batch_size}:
        exported.batch_size = size
        for found, wanted in zip(exported.scores(texts, encoded), expected, strict=True):
            wanted = wanted[:, : found.shape[1]]
            worst = max(worst, difference := float(np.abs(found - wanted).max()))
            if not difference <= tolerance * max(np.abs(wanted).max(), 1):
                raise RunError(
                    f"The export's scores are {difference:.2g} from the model's, so it was not kept."
                )
    return worst
