"""Train a network by mini-batch gradient descent on the cross-entropy loss."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray

from .networks import MemberNetwork

TrainingBatch = tuple[NDArray[np.float32], NDArray[np.int64]]
"""The inputs of a mini-batch, and the class index of each input."""

_MIN_SCHEDULE_STEPS = 10


def train_network(
    network: MemberNetwork,
    get_next_batch: Callable[[], TrainingBatch],
    step_count: int,
    max_learning_rate: float,
    weight_decay: float = 0,
) -> bytes:
    """Train `network` on `step_count` batches with AdamW and a one-cycle schedule, and return its ONNX graph."""
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=weight_decay, fused=True)
    schedule_steps = max(step_count, _MIN_SCHEDULE_STEPS)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, max_learning_rate, total_steps=schedule_steps)
    for _ in range(step_count):
        inputs, class_indices = map(torch.from_numpy, get_next_batch())
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(network(inputs), class_indices)
        loss.backward()
        optimizer.step()
        scheduler.step()
    return network.to_onnx()
