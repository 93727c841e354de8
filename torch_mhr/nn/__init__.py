"""The walker's weights: a `Policy`, and its default encoder, history and action net."""

from torch_mhr.nn.action_net import ActionNet
from torch_mhr.nn.encoder import EntityEncoder
from torch_mhr.nn.history import SharedLSTM
from torch_mhr.nn.policy import Policy

__all__ = ["ActionNet", "EntityEncoder", "Policy", "SharedLSTM"]
