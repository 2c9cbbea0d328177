"""Does PPO learn, and does ptx protect? distilgpt2 learns to continue film reviews kindly.

docs/rlhf.md shows the curves, and docs/speed.md gives the public sources of the data.
"""

import argparse
from pathlib import Path

from timing import logged

import ringwood

JUDGE = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
PROMPT_WORDS = 4
HELD_OUT_PROMPTS = 128
HELD_OUT_PARAGRAPHS = 24
PTX_COEFS = {"with ptx": 0.1, "without ptx": 0.0}


def prompts(path: Path) -> list[dict]:
    """The first words of each sentence. A line is a label, a space and the text."""
    sentences = (line.split()[1:] for line in path.read_text(encoding="utf-8", errors="replace").splitlines())
    return [{"prompt": " ".join(words[:PROMPT_WORDS])} for words in sentences if len(words) > PROMPT_WORDS]


def paragraphs(path: Path) -> list[dict]:
    """Evenly spaced ones, so that they come from many articles."""
    lines = [line for line in path.read_text(encoding="utf-8").splitlines() if len(line) > 200]
    return [{"text": line} for line in lines[:: len(lines) // HELD_OUT_PARAGRAPHS][:HELD_OUT_PARAGRAPHS]]


def config(data: Path, output: Path, coef: float) -> dict:
    corpus = {
        "train": data / "wikitext-2/wiki.valid.raw",
        "eval": paragraphs(data / "wikitext-2/wiki.test.raw"),
        "max_length": 96,
    }
    return {
        "task": "ppo",
        "output": output,
        "model": {"name": "distilbert/distilgpt2"},
        "data": {
            "train": prompts(data / "sst2/stsa.binary.train"),
            "eval": prompts(data / "sst2/stsa.binary.dev")[:HELD_OUT_PROMPTS],
        },
        "train": {"steps": 60, "batch_size": 32, "lr": 1e-4, "eval_every": 20},
        "rollout": {"max_new_tokens": 16},
        "rewards": [{"model": JUDGE, "label": "positive"}],
        "ppo": {"kl_coef": 0.01, "minibatches": 2, "critic_lr": 4e-5},
        # At a weight of 0 the mix trains nothing, and still gives the held-out loss.
        "ptx": {"data": corpus, "coef": coef, "batch_size": 2},
    }


def draw(curves: dict[str, list[dict]], path: Path) -> None:
    from matplotlib import pyplot

    titles = {"eval/reward": "Positive probability, held-out prompts", "eval/ptx_loss": "WikiText test loss"}
    figure, panels = pyplot.subplots(1, 2, figsize=(9, 3), layout="constrained")
    for panel, (key, title) in zip(panels, titles.items(), strict=True):
        for name, lines in curves.items():
            panel.plot([line["step"] for line in lines], [line[key] for line in lines], "o-", label=name)
        panel.set(title=title, xlabel="step")
        panel.grid(alpha=0.3)
    panels[0].legend()
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds sst2/stsa.binary.* and wikitext-2/wiki.*.raw")
    parser.add_argument("--output", type=Path, default=Path("runs/sentiment"))
    parser.add_argument("--plot", type=Path, help="a PNG file to draw the curves in; needs matplotlib")
    args = parser.parse_args()

    curves = {}
    for name, coef in PTX_COEFS.items():
        run = ringwood.train(config(args.data, args.output / name.replace(" ", "-"), coef))
        curves[name] = [line for line in logged(run) if "eval/reward" in line]
        print(name, {key: round(run.metrics[key], 3) for key in ("eval/reward", "eval/kl", "eval/ptx_loss")})
    if args.plot:
        draw(curves, args.plot)


if __name__ == "__main__":
    main()
