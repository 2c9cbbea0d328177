"""One file for each task, and the losses."""

from ringwood.objectives.base import Objective
from ringwood.objectives.classify import Classify
from ringwood.objectives.dpo import DPO
from ringwood.objectives.grpo import GRPO
from ringwood.objectives.kto import KTO
from ringwood.objectives.lm import LM
from ringwood.objectives.mlm import MLM
from ringwood.objectives.ppo import PPO
from ringwood.objectives.reward import RewardModel
from ringwood.objectives.sft import SFT
from ringwood.objectives.tag import Tag

OBJECTIVES: dict[str, type[Objective]] = {
    "mlm": MLM,
    "lm": LM,
    "sft": SFT,
    "reward": RewardModel,
    "dpo": DPO,
    "kto": KTO,
    "ppo": PPO,
    "grpo": GRPO,
    "classify": Classify,
    "tag": Tag,
}
