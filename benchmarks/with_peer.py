"""One timed run of a peer. `run.py` starts it with a job file."""

import json
import sys
from itertools import pairwise
from pathlib import Path

import measuring
import torch
from transformers import (
    AutoModelForCausalLM,
    AutoModelForMaskedLM,
    AutoModelForSequenceClassification,
    AutoTokenizer,
    DataCollatorForLanguageModeling,
    DataCollatorForSeq2Seq,
    Trainer,
    TrainerCallback,
    TrainingArguments,
)
from workloads import LORA_RANK, LR, random_rewards


class Stopwatch(TrainerCallback):
    def __init__(self, job):
        self.job = job

    def on_train_begin(self, *args, **kwargs):
        measuring.announce_steps(self.job)
        self.moments = [measuring.now()]

    def on_step_end(self, *args, **kwargs):
        self.moments.append(measuring.now())


def policy(job):
    return AutoModelForCausalLM.from_pretrained(job["model"], dtype=torch.float32)


def scorer(job):
    return AutoModelForSequenceClassification.from_pretrained(job["scorer"], dtype=torch.float32)


def lora(job, task_type=None):
    if not job["lora"]:
        return None
    from peft import LoraConfig

    return LoraConfig(r=LORA_RANK, lora_alpha=2 * LORA_RANK, target_modules="all-linear", task_type=task_type)


def adapted_in_place(scorer, job):
    """TRL's PPO reaches into its critic, so that cannot be wrapped."""
    adapted(scorer.base_model, job)
    return scorer


def adapted(model, job, task_type=None):
    if not job["lora"]:
        return model
    from peft import get_peft_model

    return get_peft_model(model, lora(job, task_type))


def dataset(records):
    from datasets import Dataset

    return Dataset.from_list(records)


def with_trl(job, settings, tokenizer):
    import trl

    name = {"sft": "SFT", "reward": "Reward", "dpo": "DPO", "grpo": "GRPO"}[job["task"]]
    more, own = {}, {"max_length": job["max_length"]}
    if name == "GRPO":
        more = {"reward_funcs": random_rewards}
        own = {"num_generations": job["answers"], "max_completion_length": job["new_tokens"], "beta": 0.0}
    if name == "DPO" and not job["lora"]:
        more = {"ref_model": policy(job)}
    return getattr(trl, f"{name}Trainer")(
        model=scorer(job) if name == "Reward" else policy(job),
        args=getattr(trl, f"{name}Config")(**settings, **own, max_steps=job["steps"]),
        train_dataset=dataset(job["records"]),
        processing_class=tokenizer,
        peft_config=lora(job, "SEQ_CLS" if name == "Reward" else "CAUSAL_LM"),
        **more,
    )


def ppo(job, settings, tokenizer):
    from trl.experimental.ppo import PPOConfig, PPOTrainer

    # TRL's PPO masks by token id, so its pad token must be one that no prompt holds.
    tokenizer.pad_token = tokenizer.unk_token
    tokenizer.padding_side = "left"
    prompts = dataset(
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
        config,
        tokenizer,
        policy(job),
        None if job["lora"] else policy(job),
        scorer(job),
        prompts,
        adapted_in_place(scorer(job), job),
        eval_dataset=prompts,
        peft_config=lora(job, "CAUSAL_LM"),
    )


def sft(job, settings, tokenizer):
    """Where TRL is not installed."""

    def example(record):
        prompt = tokenizer.apply_chat_template(record["prompt"], add_generation_prompt=True)["input_ids"]
        tokens = tokenizer.apply_chat_template(record["prompt"] + record["completion"])["input_ids"]
        return {"input_ids": tokens, "labels": [-100] * len(prompt) + tokens[len(prompt) :]}

    examples = list(map(example, job["records"]))
    return trainer(
        job, settings, tokenizer, adapted(policy(job), job), examples, DataCollatorForSeq2Seq(tokenizer)
    )


def mlm(job, settings, tokenizer):
    model = adapted(AutoModelForMaskedLM.from_pretrained(job["model"], dtype=torch.float32), job)
    collator = DataCollatorForLanguageModeling(tokenizer)
    return trainer(job, settings, tokenizer, model, texts(job, tokenizer), collator)


def classify(job, settings, tokenizer):
    labels = sorted({record["label"] for record in job["records"]})
    examples = texts(job, tokenizer)
    for example, record in zip(examples, job["records"], strict=True):
        example["label"] = labels.index(record["label"])
    model = AutoModelForSequenceClassification.from_pretrained(job["model"], num_labels=len(labels))
    return trainer(job, settings, tokenizer, adapted(model, job, "SEQ_CLS"), examples, None)


def texts(job, tokenizer):
    return [dict(tokenizer(r["text"], truncation=True, max_length=job["max_length"])) for r in job["records"]]


def trainer(job, settings, tokenizer, model, examples, collator):
    config = TrainingArguments(**settings, max_steps=job["steps"], train_sampling_strategy="group_by_length")
    return Trainer(model, config, collator, examples, processing_class=tokenizer)


def main():
    job = json.loads(Path(sys.argv[1]).read_text())
    settings = {
        "output_dir": job["output"],
        "per_device_train_batch_size": job["micro_batch"],
        "gradient_accumulation_steps": job["batch_size"] * job["answers"] // job["micro_batch"],
        "learning_rate": LR,
        "use_cpu": job["device"] == "cpu",
        "bf16": job["device"] == "cuda",
        "gradient_checkpointing": False,
        "save_strategy": "no",
        "report_to": "none",
    }
    build = {"ppo": ppo, "sft": sft, "mlm": mlm, "classify": classify}.get(job["task"])
    if job["with_trl"] and job["task"] != "ppo":
        build = with_trl
    peer = build(job, settings, AutoTokenizer.from_pretrained(job["model"]))
    stopwatch = Stopwatch(job)
    peer.add_callback(stopwatch)
    peer.train()
    peer.save_model()
    measuring.report(job, list(pairwise(stopwatch.moments)))


if __name__ == "__main__":
    main()
