"""One PPO step written directly, on padded batches and plain transformers, with nothing of Ringwood's."""

import torch
from torch.nn.utils.rnn import pad_sequence


def step(models, sequences, prompt_lengths, scores, minibatches, *, lr, critic_lr, temperature, gamma, lam):
    """Updates the policy and the critic in place, and returns each update's two losses."""
    policy, reference, critic = models
    tokens = pad_sequence([torch.tensor(sequence) for sequence in sequences], batch_first=True)
    columns, lengths = torch.arange(tokens.shape[1]), torch.tensor(list(map(len, sequences)))
    attention = columns < lengths[:, None]
    is_answer = (attention & (columns >= torch.tensor(prompt_lengths)[:, None]))[:, 1:]

    def log_probs(model):
        logits = model(input_ids=tokens, attention_mask=attention).logits[:, :-1] / temperature
        return logits.log_softmax(-1).gather(2, tokens[:, 1:, None])[..., 0]

    def values():
        hidden = critic.base_model(input_ids=tokens, attention_mask=attention).last_hidden_state
        return critic.score(hidden)[:, :-1, 0]

    with torch.no_grad():
        old_log_probs, old_values = log_probs(policy), values() * is_answer
        rewards = -0.1 * (old_log_probs - log_probs(reference)) * is_answer
        rewards[range(len(sequences)), lengths - 2] += torch.tensor(scores, dtype=rewards.dtype)
        advantages, running, following = torch.zeros_like(rewards), 0, 0
        for t in reversed(range(rewards.shape[1])):
            running = rewards[:, t] + gamma * following - old_values[:, t] + gamma * lam * running
            advantages[:, t], following = running, old_values[:, t]
        returns = advantages + old_values
        real = advantages[is_answer]
        advantages = (advantages - real.mean()) / (real.var() + 1e-8).sqrt()

    optimizers = [torch.optim.Adam(policy.parameters(), lr), torch.optim.Adam(critic.parameters(), critic_lr)]
    history = []
    for rows in minibatches:
        mask = is_answer & torch.isin(torch.arange(len(sequences)), torch.tensor(rows))[:, None]
        ratio = (log_probs(policy) - old_log_probs).exp()
        policy_loss = -torch.min(ratio * advantages, ratio.clamp(0.8, 1.2) * advantages)[mask].mean()
        new_values = values()
        near_old = old_values + (new_values - old_values).clamp(-0.2, 0.2)
        value_loss = 0.5 * torch.max((new_values - returns) ** 2, (near_old - returns) ** 2)[mask].mean()
        (policy_loss + value_loss).backward()
        for model, optimizer in zip((policy, critic), optimizers, strict=True):
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
        history.append((policy_loss.item(), value_loss.item()))
    return history
