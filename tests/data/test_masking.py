import numpy as np
import pytest
import tiny

from ringwood.config.tasks import MLMConfig
from ringwood.data.corpus.masking import Masker

WORDS = tiny.tokenizer("bert")


def passages(count, **settings):
    masker, random = Masker(WORDS, MLMConfig(**settings)), np.random.default_rng(0)
    for story in tiny.stories(count):
        texts = story["text"].split(".")[:-1]
        sentences = [np.array(WORDS.encode(f"{text}.", add_special_tokens=False)) for text in texts]
        yield sentences, masker(sentences, random)


def restored(passage):
    tokens = passage.tokens.copy()
    tokens[passage.rows] = passage.labels
    return tokens


def test_15_percent_are_chosen_and_go_80_10_10():
    masked = [passage for _, passage in passages(3000)]
    shown = np.concatenate([passage.tokens[passage.rows] for passage in masked])
    labels = np.concatenate([passage.labels for passage in masked])
    assert len(labels) / sum(len(passage.tokens) - 2 for passage in masked) == pytest.approx(0.15, abs=0.005)
    is_mask, is_kept = shown == WORDS.mask_token_id, shown == labels
    shares = [is_mask.mean(), is_kept.mean(), (~is_mask & ~is_kept).mean()]
    assert shares == pytest.approx([0.8, 0.1, 0.1], abs=0.015)
    assert not np.isin([*labels, *shown[~is_mask]], WORDS.all_special_ids).any()


def test_words_are_chosen_whole():
    for _, passage in passages(300):
        pieces, chosen = WORDS.convert_ids_to_tokens(restored(passage)), set(passage.rows)
        assert all(
            (row in chosen) == (row - 1 in chosen) for row, p in enumerate(pieces) if p.startswith("##")
        )


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_so_are_the_words_of_other_tokenizers(kind):
    words = tiny.tokenizer(kind)
    words.add_special_tokens({"cls_token": "[CLS]", "sep_token": "[SEP]", "mask_token": "[MASK]"})
    masker = Masker(words, MLMConfig(span=1, mask=0.01))
    tokens = np.array(words.encode("catfish zebra", add_special_tokens=False))
    chosen = {words.decode(masker([tokens], np.random.default_rng(seed)).labels).strip() for seed in range(9)}
    assert chosen == {"catfish", "zebra"}


def test_spans_of_n_words_have_odds_of_1_in_n():
    passage = Masker(WORDS, MLMConfig(mask=0.01))([np.full(600_000, 7)], np.random.default_rng(0))
    spans = np.split(passage.rows, np.flatnonzero(np.diff(passage.rows) > 1) + 1)
    shares = np.bincount(list(map(len, spans)))[1:4] / len(spans)
    assert shares == pytest.approx(np.array([6, 3, 2]) / 11, abs=0.025)


def test_half_of_the_pairs_are_swapped_between_real_sentences():
    swaps = []
    for sentences, passage in passages(2000, sentence_order=True):
        tokens = restored(passage)
        first, second = tokens[1 : passage.second - 1], tokens[passage.second : -1]
        assert tokens[[0, passage.second - 1, -1]].tolist() == [WORDS.cls_token_id, *[WORDS.sep_token_id] * 2]
        first, second = (second, first) if passage.swapped else (first, second)
        assert [*first, *second] == list(np.concatenate(sentences))
        assert len(sentences) == 1 or len(first) in np.cumsum(list(map(len, sentences)))[:-1]
        swaps.append(passage.swapped)
    assert np.mean(swaps) == pytest.approx(0.5, abs=0.03)
