"""Training on from a model that has labels: each row of its heads follows its label."""

import re
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ringwood.models.labellers import Labeller
from ringwood.models.loading import ModelSource
from ringwood.portable import Labelling
from ringwood.spellings import spellings

NAMES_SHOWN = 5


def matching(names: Sequence[str], known: Sequence[str]) -> dict[str, int]:
    """Each name's place among a model's own: by spelling, then in any case, then as a class's number."""
    places = {name: index for index, name in enumerate(known)}
    if are_numbers(names) and not any(are_numbers([name]) for name in known):
        return _by_number(names, known)
    found = {name: places[name] for name in names if name in places}
    free = {_folded(name): index for name, index in places.items() if name not in found}
    for name in names:
        if name not in found and _folded(name) in free:
            found[name] = free.pop(_folded(name))
    return found


def are_numbers(names: Sequence[str]) -> bool:
    return bool(names) and all(re.fullmatch(r"-?\d+(\.0)?", name) for name in names)


def _by_number(names: Sequence[str], known: Sequence[str]) -> dict[str, int]:
    """Some of a model's classes could be numbered in several ways, so it takes a number for each of them."""
    numbers = {name: int(name.removesuffix(".0")) for name in names}
    found, places = set(numbers.values()), list(range(len(known)))
    # As in `1 star` and `2 stars`.
    stated = [int(match[0]) for name in known if (match := re.search(r"(?:(?<!\w)-)?\d+", name))]
    for own in (stated, places):
        is_whole = len(own) == len(known) and sorted(found) == sorted(own)
        if is_whole or (_are_unnamed(known) and found <= set(own)):
            return {name: own.index(number) for name, number in numbers.items()}
    return {}


@torch.no_grad()
def follow_labels(network: Labeller, source: ModelSource, labelling: Labelling) -> list[str]:
    """Move the rows, clear those of labels that the model lacks, and say what was done."""
    if not (source.settings.name and source.task in ("classify", "tag", "reward")):
        return []
    names, heads = labelling.tags or labelling.labels, network.heads
    path, output = [
        (path, module)
        for path, module in network.model.named_modules()
        if isinstance(module, nn.Linear) and module.out_features == len(names)
    ][-1]
    if f"{path}.weight" in network.new_weights:
        lines = [_all_new("head", source.labels)]
    else:
        tables = [*output.parameters(), *(heads["dense"].parameters() if "dense" in heads else ())]
        if "crf" in heads:
            tables += [heads["crf"].transitions[:-2], heads["crf"].transitions.T]
        lines = _move("head", tables, names, source.labels)
        if not (_are_unnamed(source.labels) or matching(names, source.labels)):
            network.new_weights |= {f"{path}.{name}" for name, _ in output.named_parameters()}
    if "intent" in heads and source.task == "tag" and (intents := source.about.get("labels")):
        if len(intents) == len(labelling.labels):
            lines += _move("intent head", list(heads["intent"].parameters()), labelling.labels, intents)
        else:
            lines.append(_all_new("intent head", intents))
    return lines


def _move(head: str, tables: Sequence[Tensor], names: Sequence[str], known: Sequence[str]) -> list[str]:
    """Each table has a row for each of `known`, and is given one for each of `names`, which are as many."""
    rows = matching(names, known)
    if not rows and _are_unnamed(known):
        return [f"the model's {head} has no names for its labels, and is taken to have {some(names)}"]
    is_new = [name not in rows for name in names]
    for table in tables:
        table.copy_(table[[rows.get(name, 0) for name in names]])
        table[torch.tensor(is_new)] = 0
    if not rows:
        return [_all_new(head, known)]
    renamed = [f"{known[row]} as {name}" for name, row in rows.items() if known[row] != name]
    new = [name for name in names if name not in rows]
    return [
        f"the model's {head} {what} {some(own)}"
        for what, own in [("keeps", renamed), ("starts anew for", new)]
        if own
    ]


def _all_new(head: str, known: Sequence[str]) -> str:
    return f"the model's {head} was for other labels ({some(known)}), and starts anew"


def _are_unnamed(labels: Sequence[str]) -> bool:
    return all(label == f"LABEL_{index}" for index, label in enumerate(labels))


def _folded(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", spellings(name)[0].casefold())


def some(names: Sequence[str]) -> str:
    return ", ".join(names[:NAMES_SHOWN]) + (", ..." if len(names) > NAMES_SHOWN else "")
