"""The names that people give to columns."""

from typing import Any, get_args

from ringwood.config.data import Role

# For labelled texts. An earlier name is preferred to a later one.
USUAL = {
    "text": (
        "text", "sentence", "utterance", "review", "content", "message", "body", "tweet", "comment",
        "comment_text", "document", "query", "question",
    ),
    "label": (
        "label", "labels", "doc_label", "category", "class", "intent", "target", "sentiment", "topic",
        "gold_label", "cats",
    ),
    "tokens": ("tokens", "words"),
    "tags": ("tags", "ner_tags", "slots", "word_label", "pos_tags", "upos"),
    "label_weight": ("label_weight", "doc_weight"),
    "tag_weight": ("tag_weight", "word_weight"),
}  # fmt: skip
PAIRS = (
    ("text", "text_pair"), ("text", "pair"), ("sentence1", "sentence2"), ("premise", "hypothesis"),
    ("question1", "question2"), ("text1", "text2"), ("text_a", "text_b"), ("question", "sentence"),
)  # fmt: skip
SPANS = ("entities", "ents", "spans")
# A record that has one of each is a pair too.
QUERIES = ("query", "question", "claim")
PASSAGES = ("passage", "document", "doc", "context", "paragraph", "evidence", "text", "content", "body")
# Beside a question, these are often not an input. So they make a pair only for a model that needs one.
ANSWERS = ("answer", "response")
KNOWN = {*get_args(Role), *(name for names in (*USUAL.values(), *PAIRS) for name in names)}


def plain(name: Any) -> str:
    return str(name).strip().lower()
