import pytest
import tiny

import ringwood
from ringwood import InputError
from ringwood.config.rewards import RewardConfig
from ringwood.rollout.built_in import built_in


@pytest.mark.parametrize(
    ("answer", "right", "score"),
    [
        ("3 and 4 make 7.\n#### 1,200\nThat took 2 steps.", "5 + 5 = 10\n#### 1200", 1),
        ("#### Step 1\nIt is 18.", "#### 18", 1),
        (r"So $\boxed{\frac{1}{2}}$, not 3", "0.5", 1),
        ("It is 0.25", r"\frac{1}{4}", 1),
        ("18, or rather 19", 18, 0),
        ("no idea", "18", 0),
    ],
)
def test_math(answer, right, score):
    reward = built_in(RewardConfig(function="math"), ["question", "gt_answer"], 9)
    assert reward(completions=[[{"role": "assistant", "content": answer}]], gt_answer=[right]) == [score]


def test_regex_and_length():
    assert built_in(RewardConfig(function="regex", pattern=r"^<a>.*</a>$"), [], 9)(["<a>\n</a>", "<a>"]) == [
        1,
        0,
    ]
    assert built_in(RewardConfig(function="length", target=2), [], 4)([[1], [1, 1], [1] * 4]) == [
        -0.25,
        0,
        -0.5,
    ]


def test_a_failure_names_the_function_and_the_record(config):
    records = [each | {"answer": None if index == 2 else "4"} for index, each in enumerate(tiny.prompts(4))]
    with pytest.raises(InputError, match=r"\(math\), for data\.train, record 3, raised.*`answer`"):
        ringwood.train(config("grpo", data={"train": records}, rewards=[{"function": "math"}]))
