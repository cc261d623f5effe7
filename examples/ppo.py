"""Stable-Baselines3's PPO on Dancing-Sprites: `python ppo.py [STEPS]`. It needs `pip install stable-baselines3`."""

import sys

import gymnasium
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack


def train(steps: int) -> PPO:
    envs = DummyVecEnv([lambda: gymnasium.make("jepagym.envs:jepagym/DancingSprites-v1", horizon=20)] * 4)
    stacked = VecFrameStack(envs, 4)  # one frame doesn't determine the next; four do
    return PPO("CnnPolicy", stacked, n_steps=32, batch_size=64, n_epochs=2, gamma=0.0, seed=0).learn(steps)


if __name__ == "__main__":
    print(f"PPO took {train(int(sys.argv[1]) if sys.argv[1:] else 4096).num_timesteps} steps")
