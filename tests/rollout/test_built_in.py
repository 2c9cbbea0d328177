from ringwood.config.rewards import RewardConfig
from ringwood.rollout.built_in import built_in


def test_regex_and_length():
    regex = built_in(RewardConfig(function="regex", pattern=r"^<a>.*</a>$"), 9)
    assert regex(["<a>\n</a>", "<a>"]) == [1, 0]
    length = built_in(RewardConfig(function="length", target=2), 4)
    assert length([[1], [1, 1], [1] * 4]) == [-0.25, 0, -0.5]
