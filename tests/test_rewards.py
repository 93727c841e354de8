import itertools

import pytest
import torch

from torch_mhr import rewards
from torch_mhr.errors import InputError

WORKED = [
    ("111", "011", [1, 1.5, 1.5]),
    ("011", "001", [0.9, 1, 1.5]),
    ("001", "000", [0.9, 0.9, 1]),
    ("110", "010", [1, 1.5, -0.5]),
    ("100", "000", [1, -0.5, -0.5]),
    ("001", "100", [-0.6, -0.6, -0.5]),
    ("000", "000", [0, 0, 0.3]),
    ("000", "011", [0, 0, 0.3]),
]


def mask(*rows):
    return torch.tensor([[digit == "1" for digit in row] for row in rows])


@pytest.mark.parametrize(("at_answer", "stopped", "expected"), WORKED)
def test_worked_values(at_answer, stopped, expected):
    total = rewards.stop_signal_reward(mask(at_answer), mask(stopped))
    total += rewards.worth_trying_reward(mask(at_answer), torch.tensor([0.3]))
    assert total[0].tolist() == pytest.approx(expected)


def test_every_four_step_path_against_a_plain_reading():
    def plain(s, stop):
        if not any(s):
            return [0] * 4
        first, last_stop = s.index(True), max((t for t in range(4) if stop[t]), default=9)
        hop = [-3 if t > first or t > last_stop else 2 for t in range(4)]
        return [((5 if s[t] else -3) if stop[t] else hop[t]) - 0.25 * (t < first) for t in range(4)]

    cases = list(itertools.product(itertools.product([False, True], repeat=4), repeat=2))
    at_answer, stopped = torch.tensor(cases).unbind(1)
    ours = rewards.stop_signal_reward(at_answer, stopped, 2, 5, -3, 0.25)
    assert ours.tolist() == [plain(*case) for case in cases]


def test_baseline_rewards_look_at_the_last_step_alone():
    at_answer = mask("01", "10", "00")
    terminal = rewards.terminal_reward(at_answer, torch.tensor([0.5, 0.25, 0.0]))
    assert terminal.tolist() == [[0, 1], [0, 0.25], [0, 0]]
    ternary = rewards.ternary_reward(at_answer, torch.tensor([False, False, True]), 10, -1)
    assert ternary.tolist() == [[0, 10], [0, -1], [0, 0]]


def test_wrong_arguments_are_named():
    with pytest.raises(InputError, match="stopped"):
        rewards.stop_signal_reward(mask("01"), mask("011"))
    with pytest.raises(InputError, match="at_answer"):
        rewards.stop_signal_reward(torch.zeros(1, 2), mask("01"))
