# GRPO on grade-school maths, for a GPU. The files are train.jsonl and test.jsonl of openai/grade-school-math.
# It needs: pip install '.[math]'
task: grpo
output: ../runs/gsm8k
model: {name: Qwen/Qwen2.5-1.5B-Instruct, lora: {rank: 16}}
data:
  train: gsm8k/train.jsonl
  eval: 0.02
  test: gsm8k/test.jsonl
  system: "Work step by step. End with a line of the form: #### 42"
train: {steps: 300, batch_size: 16, eval_every: 50}
rollout: {samples: 8, max_new_tokens: 384}
rewards:
  - {function: math}
  - {function: regex, pattern: '#### -?[\d,.]+\s*$', weight: 0.1}
grpo: {variant: dapo, overlong_buffer: 64}
