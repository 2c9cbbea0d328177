"""Tokens a second at batch 16, beside transformers' `generate`. Both sample, and no answer ends early."""

import argparse
from pathlib import Path
from statistics import median

import torch
from timing import seconds
from transformers import AutoModelForCausalLM, AutoTokenizer
from workloads import DECODER, records

import ringwood
from ringwood.rollout.sampler import sample

BATCH, NEW_TOKENS = 16, 64


def compare(name: str, chats: list[list[dict]], device: str, repeats: int) -> None:
    ours = ringwood.load(name, [f"train.device={device}", "rollout.temperature=1"])
    dtype = torch.bfloat16 if device == "cuda" else torch.float32
    theirs = AutoModelForCausalLM.from_pretrained(name, dtype=dtype).to(device)
    tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left")
    prompts = tokenizer.apply_chat_template(chats, add_generation_prompt=True)["input_ids"]
    settings = ours.config.rollout.model_copy(update={"max_new_tokens": NEW_TOKENS})

    def with_ringwood() -> None:
        requests = [ours.request(prompt, settings)[1] for prompt in prompts]
        for request in requests:
            request.is_finished = lambda tokens: False
        sample(ours.runner, ours.network, requests)

    def with_generate() -> None:
        inputs = tokenizer.pad({"input_ids": prompts}, return_tensors="pt").to(device)
        lengths = {"min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS}
        theirs.generate(**inputs, **lengths, do_sample=True, top_k=0).tolist()

    tokens = len(prompts) * NEW_TOKENS
    pairs = [(tokens / seconds(with_generate), tokens / seconds(with_ringwood)) for _ in range(repeats)]
    peer, own = map(median, zip(*pairs, strict=True))
    ratio = median(own / peer for peer, own in pairs)
    print(f"tokens a second: generate {peer:,.0f}, Ringwood {own:,.0f}, {ratio:.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of public data")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    chats = [record["prompt"] for record in records("grpo", args.data, 0, BATCH)]
    compare(DECODER, chats, "cpu", args.repeats)


if __name__ == "__main__":
    main()
