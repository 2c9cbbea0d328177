"""Having TRL compute what we do."""

import tiny

ON_CPU = {"use_cpu": True, "bf16": False, "report_to": "none"}
# TRL also trains what a template writes after the end token, so this one writes nothing there.
TEMPLATE = tiny.CHATML.replace("<|im_end|>\n", "<|im_end|>")


def loss(peer):
    """On all of its records."""
    return peer.compute_loss(peer.model, peer.data_collator(list(peer.train_dataset)))


def scaled(model, factor=1.3):
    """A policy that has left its reference."""
    model.get_input_embeddings().weight.data[::2] *= factor
    return model
