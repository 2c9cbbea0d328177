# GRPO teaches a small model to give a sum correctly within 12 tokens. The problems are generated from a pattern.
# It needs: pip install '.[math]'
task: grpo
output: ../../runs/sums
model: {name: HuggingFaceTB/SmolLM2-135M-Instruct}
data: {train: train.jsonl, eval: held_out.jsonl}
train: {steps: 30, batch_size: 8, lr: 1e-5, eval_every: 10}
rollout: {samples: 8, max_new_tokens: 12}
rewards:
  - {function: math}
