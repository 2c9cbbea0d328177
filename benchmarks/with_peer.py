"""One timed run of a peer. `run.py` starts it with a job file, and reads the seconds it prints."""

import json
import sys
import time
from pathlib import Path

import torch
import trl
from datasets import Dataset
from transformers import (
    AutoModelForCausalLM,
    AutoModelForMaskedLM,
    AutoModelForSequenceClassification,
    AutoTokenizer,
    DataCollatorForLanguageModeling,
    Trainer,
    TrainerCallback,
    TrainingArguments,
)
from workloads import LR, random_rewards


class Stopwatch(TrainerCallback):
    def on_train_begin(self, *args, **kwargs):
        self.start = time.perf_counter()

    def on_step_end(self, *args, **kwargs):
        self.seconds = time.perf_counter() - self.start


def policy(job):
    return AutoModelForCausalLM.from_pretrained(job["model"], dtype=torch.float32)


def scorer(job):
    return AutoModelForSequenceClassification.from_pretrained(job["scorer"], dtype=torch.float32)


def with_max_length(kind, job, settings):
    return kind(**settings, max_steps=job["steps"], max_length=job["max_length"])


def sft(job, settings, tokenizer):
    config, records = with_max_length(trl.SFTConfig, job, settings), Dataset.from_list(job["records"])
    return trl.SFTTrainer(policy(job), config, train_dataset=records, processing_class=tokenizer)


def reward(job, settings, tokenizer):
    config, records = with_max_length(trl.RewardConfig, job, settings), Dataset.from_list(job["records"])
    return trl.RewardTrainer(scorer(job), config, train_dataset=records, processing_class=tokenizer)


def dpo(job, settings, tokenizer):
    config = with_max_length(trl.DPOConfig, job, settings)
    records = Dataset.from_list(job["records"])
    return trl.DPOTrainer(policy(job), policy(job), config, train_dataset=records, processing_class=tokenizer)


def grpo(job, settings, tokenizer):
    config = trl.GRPOConfig(
        **settings,
        max_steps=job["steps"],
        num_generations=job["answers"],
        max_completion_length=job["new_tokens"],
        beta=0.0,
    )
    return trl.GRPOTrainer(
        policy(job), random_rewards, config, Dataset.from_list(job["records"]), processing_class=tokenizer
    )


def ppo(job, settings, tokenizer):
    from trl.experimental.ppo import PPOConfig, PPOTrainer

    # TRL's PPO masks by token id, so its pad token must be one that no prompt holds.
    tokenizer.pad_token = tokenizer.unk_token
    tokenizer.padding_side = "left"
    prompts = Dataset.from_list(
        [
            {"input_ids": tokenizer.apply_chat_template(r["prompt"], add_generation_prompt=True)["input_ids"]}
            for r in job["records"]
        ]
    )
    config = PPOConfig(
        **settings,
        total_episodes=len(prompts),
        num_ppo_epochs=1,
        response_length=job["new_tokens"],
        temperature=1.0,
        stop_token="eos",
        local_rollout_forward_batch_size=job["batch_size"],
        num_sample_generations=0,
    )
    return PPOTrainer(
        config, tokenizer, policy(job), policy(job), scorer(job), prompts, scorer(job), eval_dataset=prompts
    )


def mlm(job, settings, tokenizer):
    model = AutoModelForMaskedLM.from_pretrained(job["model"], dtype=torch.float32)
    return trainer(job, settings, tokenizer, model, DataCollatorForLanguageModeling(tokenizer))


def classify(job, settings, tokenizer):
    labels = sorted({record["label"] for record in job["records"]})
    job["records"] = [record | {"label": labels.index(record["label"])} for record in job["records"]]
    model = AutoModelForSequenceClassification.from_pretrained(job["model"], num_labels=len(labels))
    return trainer(job, settings, tokenizer, model, None)


def trainer(job, settings, tokenizer, model, collator):
    texts = Dataset.from_list(job["records"]).map(
        lambda record: tokenizer(record["text"], truncation=True, max_length=job["max_length"])
    )
    config = TrainingArguments(**settings, max_steps=job["steps"], train_sampling_strategy="group_by_length")
    return Trainer(model, config, collator, texts, processing_class=tokenizer)


def main():
    job = json.loads(Path(sys.argv[1]).read_text())
    settings = {
        "output_dir": job["output"],
        "per_device_train_batch_size": job["micro_batch"],
        "gradient_accumulation_steps": job["batch_size"] * job["answers"] // job["micro_batch"],
        "learning_rate": LR,
        "use_cpu": True,
        "bf16": False,
        "gradient_checkpointing": False,
        "save_strategy": "no",
        "report_to": "none",
    }
    build = {
        "sft": sft,
        "reward": reward,
        "dpo": dpo,
        "ppo": ppo,
        "grpo": grpo,
        "mlm": mlm,
        "classify": classify,
    }[job["task"]]
    peer = build(job, settings, AutoTokenizer.from_pretrained(job["model"]))
    stopwatch = Stopwatch()
    peer.add_callback(stopwatch)
    peer.train()
    print(stopwatch.seconds)


if __name__ == "__main__":
    main()
