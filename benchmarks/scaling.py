"""What more processes give: speed, memory and context length. docs/scaling.md has the figures. Linux only."""

import argparse
from functools import partial

import on_ranks

from ringwood.parallel.launch import launch

BERT = {"num_hidden_layers": 4, "hidden_size": 256, "num_attention_heads": 4, "intermediate_size": 1024}


def bert(length: int, ranks: int = 1) -> dict:
    """One sequence of a small BERT, with the usual vocabulary and dropout."""
    return {
        "task": "mlm",
        "model": {"architecture": "bert", "tokenizer": "google-bert/bert-base-uncased", "settings": BERT},
        "data": {"train": "synthetic", "max_length": length},
        "train": {"batch_size": 1, "device": "cpu"},
        "parallel": {"sequence": ranks},
    }


def distilgpt2(length: int, batch_size: int, shard: str = "none") -> dict:
    return {
        "task": "lm",
        "model": {"name": "distilbert/distilgpt2"},
        "data": {"train": "synthetic", "max_length": length},
        "train": {"batch_size": batch_size, "device": "cpu"},
        "parallel": {"shard": shard},
    }


def speed(args: argparse.Namespace) -> None:
    values = distilgpt2(256, 16) | {
        "model": {"architecture": "llama", "settings": BERT | {"hidden_size": 512}}
    }
    one, two = (launch(partial(on_ranks.tokens_a_second, values), ranks) for ranks in (1, 2))
    print(f"tokens a second: {one:.0f} on one thread, {two:.0f} on two one-thread ranks, {two / one:.2f}x")


def state(args: argparse.Namespace) -> None:
    one, four = (launch(partial(on_ranks.state_bytes, distilgpt2(16, 4, "full")), ranks) for ranks in (1, 4))
    print(
        f"weights and optimizer: {one / 1e6:.0f} MB alone, {four / 1e6:.0f} MB on each of 4, {four / one:.3f}"
    )


def activations(args: argparse.Namespace) -> None:
    one, four = (launch(partial(on_ranks.activation_bytes, bert(args.length, n)), n) for n in (1, 4))
    print(f"activations: {one / 1e6:.0f} MB alone, {four / 1e6:.0f} MB on each of 4, {four / one:.3f}")


def growth(args: argparse.Namespace) -> None:
    one, four = (launch(partial(on_ranks.step_bytes, bert(args.length, n)), n)[1] for n in (1, 4))
    print(f"growth in a step: {one / 1e6:.0f} MB alone, {four / 1e6:.0f} MB on each of 4, {four / one:.3f}")


def context(args: argparse.Namespace) -> None:
    job = on_ranks.trainer_step_bytes if args.trainer else on_ranks.step_bytes
    peak, _ = launch(partial(job, bert(args.length, args.ranks)), args.ranks)
    side = "Trainer" if args.trainer else f"{args.ranks} rank(s)"
    print(f"{side}, {args.length:,} tokens: {peak / 1e9:.2f} GB")


def main() -> None:
    measures = {measure.__name__: measure for measure in (speed, state, activations, growth, context)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("--length", type=int, default=8192)
    parser.add_argument("--ranks", type=int, default=1)
    parser.add_argument("--trainer", action="store_true", help="measure transformers' Trainer instead")
    args = parser.parse_args()
    measures[args.measure](args)


if __name__ == "__main__":
    main()
