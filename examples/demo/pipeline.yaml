# A shop's support desk. In the chats, most replies are rude, so the SFT model is often rude too.
# The pairs prefer helpful replies, and PPO teaches the model to give them. All the data are model-written.
output: ../../runs/demo

train:
  batch_size: 8

stages:
  sft:
    task: sft
    model: {name: distilbert/distilgpt2}
    data: {train: chats.jsonl, eval: 0.08}
    train: {epochs: 2, lr: 2e-4}

  reward:
    task: reward
    model: {name: "stage:sft"}
    data: {train: pairs.jsonl, eval: 0.2}
    train: {epochs: 2, lr: 1e-4}

  ppo:
    task: ppo
    model: {name: "stage:sft"}
    data: {train: prompts.jsonl, eval: held_out.jsonl}
    train: {steps: 14, batch_size: 16, lr: 4e-5}
    rollout: {max_new_tokens: 28}
    rewards:
      - {model: "stage:reward"}
    ppo: {kl_coef: 0.05, critic_lr: 1e-5}
    ptx: {data: {train: corpus.txt, max_length: 48}, coef: 0.05, batch_size: 1}
