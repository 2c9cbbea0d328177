"""The quicker forms of layers, against torch's and transformers' own."""

import pytest
import tiny
import torch

import ringwood
from ringwood.models import products
from ringwood.models.fusing import RMSNorm, SwiGLU


@pytest.fixture
def small_is_large(monkeypatch):
    """So that a tiny model's products take every form."""
    sizes = {"SMALL_MATRIX": 0, "LARGE_MATRIX": 1024, "HUGE_MATRIX": 2048, "SLICE": 20}
    for name, value in (sizes | {"FEW_ROWS": 12, "MANY_ROWS": 30}).items():
        monkeypatch.setattr(products, name, value)
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(1)


@pytest.mark.usefixtures("small_is_large")
@pytest.mark.parametrize("outputs", [3, 48, 77])
def test_each_form_of_product(outputs):
    for count in (0, 1, 3, 9, 20, 50):
        rows, weights, bias = torch.randn(count, 32), torch.randn(outputs, 32), torch.randn(outputs)
        for stored in (weights, weights.T.contiguous().T):
            found = products.product(rows, stored, bias)
            torch.testing.assert_close(found, rows @ weights.T + bias, atol=1e-4, rtol=0)


@pytest.mark.usefixtures("small_is_large")
@pytest.mark.parametrize(
    ("family", "runtime"), [pytest.param("llama", "onnx", marks=tiny.needs_onnx), ("gpt2", "pt2")]
)
def test_an_export_takes_none_of_them(config, zoo, family, runtime):
    run = ringwood.train(config("classify", model={"name": zoo(family)}))
    assert ringwood.export(run.model, runtime)["largest_difference"] < 1e-4


@pytest.mark.usefixtures("small_is_large")
@pytest.mark.parametrize("recompute", [False, True])
@pytest.mark.parametrize("family", [*tiny.FAMILIES, "gemma2", "granite"])
def test_a_placed_models_gradients_equal_transformers(config, zoo, family, recompute):
    folder, train = zoo(family), {"micro_tokens": 70, "clip": 0, "lr": 0, "recompute": recompute}
    trainer = tiny.trainer(config("sft", model={"name": folder, "dropout": 0.0}, train=train))
    trainer.step(2)  # Nothing of it may be left in the gradients.
    _, found = tiny.gradients(trainer)

    plain = tiny.plain(folder)
    examples = trainer.objective.data.batch(1, 4)
    log_probs = [tiny.log_probs(plain, each.tokens[0])[each.trained[0][1:]] for each in examples]
    (-torch.cat(log_probs).mean()).backward()
    torch.testing.assert_close(found, tiny.gradients_of(plain), atol=1e-4, rtol=0)


@pytest.mark.parametrize(("family", "fused"), [("llama", {RMSNorm, SwiGLU}), ("gemma2", set())])
def test_only_layers_that_give_the_same_results_are_replaced(config, zoo, family, fused):
    model = tiny.trainer(config("sft", model={"name": zoo(family)})).objective.model.train()
    assert {type(module) for module in model.modules()} & {RMSNorm, SwiGLU} == fused
