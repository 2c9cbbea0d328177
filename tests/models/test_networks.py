import numpy as np
import pytest
import tiny
import torch

from ringwood import InputError
from ringwood.config.model import ModelConfig
from ringwood.forest.batch import Branch, Forest
from ringwood.models import building
from ringwood.models.loading import ModelSource


def source(name=None, **settings):
    return ModelSource("model", ModelConfig(name=name, **settings), seed=0)


def sequences():
    """A fork, a sequence inside another, and trees both shorter and longer than an attention block."""
    rng = np.random.default_rng(0)
    stem, left, right, short, long = (rng.integers(3, 90, size) for size in (9, 5, 140, 2, 150))
    return [np.concatenate([stem, left]), np.concatenate([stem, right]), stem[:6], short, long]


def predicting_all(token_lists):
    return Forest.of([Branch.predicting(tokens, np.ones(len(tokens))) for tokens in token_lists])


def assert_same_gradients(ours, theirs):
    for (name, weight), other in zip(ours.named_parameters(), theirs.parameters(), strict=True):
        torch.testing.assert_close(weight.grad, other.grad, atol=1e-4, rtol=0, msg=name)


@pytest.mark.parametrize("recompute", [False, True])
@pytest.mark.parametrize("family", [*tiny.FAMILIES, "gemma2", "granite"])
def test_log_probs_and_gradients_equal_transformers(zoo, family, recompute):
    network = building.language_model(source(zoo(family)), torch.float32, dropout=False).train()
    if recompute:
        network.recompute_layers()
    reference = tiny.plain(zoo(family))

    found = network(predicting_all(sequences()))
    expected = torch.cat([tiny.log_probs(reference, tokens) for tokens in sequences()])
    found.mean().backward()
    expected.mean().backward()

    assert network.flat == (family not in ("bloom", "gemma2")), network.obstacle
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)
    assert_same_gradients(network.model, reference)


@pytest.mark.parametrize("family", [*tiny.FAMILIES, "bert"])
def test_a_score_is_the_same_alone_and_among_others(zoo, family):
    """Fault 8."""
    network = building.scorer(source(zoo(family, "chatml", labels=1)), torch.float32, trained=True).train()
    reference = tiny.plain_scorer(zoo(family, "chatml", labels=1))

    found = network(Forest.of(list(map(Branch.read_at_end, sequences())), causal=network.causal))
    expected = torch.cat([reference(torch.tensor(tokens)[None]).logits for tokens in sequences()])
    found.mean().backward()
    expected.mean().backward()

    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)
    assert_same_gradients(network.model, reference)


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_packed_examples_do_not_attend_to_one_another(zoo, family):
    """Fault 12."""
    network = building.language_model(source(zoo(family)), torch.float32, dropout=False)
    first, changed, second = [5, 6, 7, 8], [9, 10, 11, 12], [20, 21, 22]
    before, after = network(predicting_all([first, second])), network(predicting_all([changed, second]))
    assert torch.equal(before[3:], after[3:])
    assert not torch.allclose(before[:3], after[:3])


def test_under_dropout_no_prefix_is_shared(zoo):
    network = building.language_model(source(zoo("gpt2")), torch.float32, dropout=True)
    assert network.eval().merges
    assert not network.train().merges


def test_trained_weights_are_float32_whatever_the_file_holds(zoo, config, tmp_path):
    tiny.plain(zoo(), dtype=torch.bfloat16).save_pretrained(tmp_path / "half")
    trainer = tiny.trainer(config("sft", model={"name": tmp_path / "half", "tokenizer": zoo()}))
    assert {weight.dtype for weight in trainer.objective.model.parameters()} == {torch.float32}


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_a_model_from_scratch_takes_its_settings(zoo, family):
    settings = tiny.ARCHITECTURES[family]
    scratch = source(architecture=family, tokenizer=zoo(), settings=settings)
    config = building.language_model(scratch, torch.float32, dropout=True).model.config
    assert (config.hidden_size, config.vocab_size) == (32, len(tiny.tokenizer("chatml")))


def test_models_that_cannot_do_the_job_are_refused(zoo, tmp_path):
    with pytest.raises(InputError, match="is an encoder"):
        building.language_model(source(zoo("bert")), torch.float32, dropout=False)
    with pytest.raises(InputError, match=r"not a trained reward model.*score\.weight"):
        building.scorer(source(zoo()), torch.float32, trained=False)
    with pytest.raises(InputError, match="no folder"):
        building.language_model(source(str(tmp_path / "absent")), torch.float32, dropout=False)
    with pytest.raises(InputError, match="Did you mean `hidden_size`"):
        building.language_model(source(zoo(), settings={"hiden_size": 8}), torch.float32, dropout=False)
    with pytest.raises(InputError, match="Did you mean `llama`"):
        building.language_model(source(architecture="lama", tokenizer=zoo()), torch.float32, dropout=False)


def test_keys_and_values_of_different_sizes_keep_their_own_attention(zoo):
    sizes = {
        "q_lora_rank": 8,
        "kv_lora_rank": 8,
        "qk_rope_head_dim": 4,
        "qk_nope_head_dim": 8,
        "v_head_dim": 8,
    }
    settings = tiny.GROUPED | sizes | {"num_key_value_heads": 4}
    scratch = source(architecture="deepseek_v3", tokenizer=zoo(), settings=settings)
    assert "differ in size" in building.language_model(scratch, torch.float32, dropout=False).obstacle
