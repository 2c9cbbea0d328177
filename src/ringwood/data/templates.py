"""Chat templates for the models that have none."""

from pathlib import Path

from transformers import PreTrainedTokenizerBase

from ringwood.errors import InputError

# For chats and instructions: each turn under its speaker's name.
PLAIN = r"""
{%- if tools %}{{ 'Tools:\n' + tools | tojson + '\n\n' }}{% endif %}
{%- for message in messages %}
{{- ('' if loop.first else '\n\n') + message.role | capitalize + ':\n' + message.content }}
{%- for call in message.tool_calls or [] %}{{ call.function | tojson }}{% endfor %}
{%- if message.role == 'assistant' %}{{ eos_token }}{% endif %}
{%- endfor %}
{%- if add_generation_prompt %}{{ '\n\nAssistant:\n' }}{% endif %}
""".strip()

# For bare `prompt` strings: the answer simply continues the prompt.
VERBATIM = r"""
{%- for message in messages %}
{{- message.content }}
{%- if message.role == 'system' %}{{ '\n\n' }}{% elif message.role == 'assistant' %}{{ eos_token }}{% endif %}
{%- endfor %}
""".strip()

BUILT_IN = {"plain": PLAIN, "verbatim": VERBATIM}


def set_template(tokenizer: PreTrainedTokenizerBase, choice: str) -> None:
    """Give the tokenizer a built-in template, a file's, or the text itself. It is saved with the model."""
    if choice in BUILT_IN:
        tokenizer.chat_template = "{{- bos_token }}" * bool(start_tokens(tokenizer)) + BUILT_IN[choice]
    elif "{" in choice and not choice.endswith(".jinja"):
        tokenizer.chat_template = choice
    else:
        try:
            tokenizer.chat_template = Path(choice).read_text(encoding="utf-8-sig")
        except OSError, UnicodeDecodeError:
            raise InputError(
                f"`model.chat_template`: {choice} is not plain, verbatim, a template or a UTF-8 .jinja file."
            ) from None


def is_verbatim(tokenizer: PreTrainedTokenizerBase) -> bool:
    return str(tokenizer.chat_template).endswith(VERBATIM)


def start_tokens(tokenizer: PreTrainedTokenizerBase) -> list[int]:
    """The BOS token, if this tokenizer starts a text with it."""
    bos = tokenizer.bos_token_id
    with_marks, without = (tokenizer("a", add_special_tokens=marks)["input_ids"] for marks in (True, False))
    return [bos] if with_marks[:1] == [bos] != without[:1] else []
