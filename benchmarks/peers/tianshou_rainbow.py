"""Time Tianshou's Rainbow with our settings and a network of the same shape, and print JSON.

Usage: python tianshou_rainbow.py GAME SETTINGS_JSON WARMUP_STEPS TIMED_STEPS
"""

import json
import sys
import time

import ale_py
import gymnasium
import tianshou
import torch
from tianshou.algorithm.modelfree.c51 import C51Policy
from tianshou.algorithm.modelfree.rainbow import RainbowDQN
from tianshou.algorithm.optim import AdamOptimizerFactory
from tianshou.data import Collector, PrioritizedVectorReplayBuffer
from tianshou.env import DummyVectorEnv
from tianshou.env.atari.atari_wrapper import wrap_deepmind
from tianshou.utils.net.discrete import NoisyLinear
from tianshou.utils.torch_utils import policy_within_training_step
from torch import nn


class Network(nn.Module):
    def __init__(self, action_count: int, settings: dict) -> None:
        super().__init__()
        layers, depth, side = [], 4, 84
        sizes = zip(settings["filters"], settings["kernels"], settings["strides"], strict=True)
        for filters, kernel, stride in sizes:
            padding = (kernel - side) % stride
            layers += [nn.ZeroPad2d((0, padding, 0, padding))]
            layers += [nn.Conv2d(depth, filters, kernel, stride), nn.ReLU(inplace=True)]
            depth, side = filters, (side + padding - kernel) // stride + 1
        self.torso, self.atoms = nn.Sequential(*layers, nn.Flatten()), settings["atoms"]
        self.value, self.advantage = (
            nn.Sequential(
                NoisyLinear(depth * side * side, settings["hidden"], settings["noise"]),
                nn.ReLU(inplace=True),
                NoisyLinear(settings["hidden"], rows * self.atoms, settings["noise"]),
            )
            for rows in (1, action_count)
        )

    def forward(self, frames, state=None, info=None):
        hidden = self.torso(torch.as_tensor(frames, dtype=torch.float32) / 255)
        advantage = self.advantage(hidden).view(len(hidden), -1, self.atoms)
        logits = self.value(hidden)[:, None] + advantage - advantage.mean(dim=1, keepdim=True)
        return logits.softmax(dim=2), state


def main(game: str, settings: dict, warmup_steps: int, timed_steps: int) -> None:
    gymnasium.register_envs(ale_py)
    env = wrap_deepmind(gymnasium.make(game, frameskip=1, repeat_action_probability=0.0))
    low, high = settings["support"]
    policy = C51Policy(
        Network(int(env.action_space.n), settings),
        env.action_space,
        num_atoms=settings["atoms"],
        v_min=low,
        v_max=high,
    )
    rainbow = RainbowDQN(
        policy=policy,
        optim=AdamOptimizerFactory(settings["lr"], eps=settings["epsilon"]),
        gamma=settings["discount"],
        n_step_return_horizon=settings["multi_step"],
        target_update_freq=settings["target_every"],
    )
    replay = PrioritizedVectorReplayBuffer(
        settings["capacity"],
        1,
        alpha=settings["priority"],
        beta=settings["importance"],
        stack_num=4,
        save_only_last_obs=True,
        ignore_obs_next=True,
    )
    collector = Collector(rainbow, DummyVectorEnv([lambda: env]), replay)
    collector.collect(n_step=settings["learn_from"], random=True, reset_before_collect=True)
    times = []
    with policy_within_training_step(policy):
        for _ in range(settings["learn_from"], warmup_steps + timed_steps):
            collector.collect(n_step=1)
            rainbow.update(replay, settings["batch"])
            times.append(time.perf_counter())
    versions = {"tianshou": tianshou.__version__, "torch": torch.__version__}
    print(json.dumps({"seconds": times[-1] - times[-1 - timed_steps], **versions}))


if __name__ == "__main__":
    main(sys.argv[1], json.loads(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4]))
