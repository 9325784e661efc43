"""Reproducible training with torch that restores the process's thread count and random state."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def use_single_torch_thread() -> Iterator[None]:
    """Limit torch to one thread inside the `with` block.

    The networks are too small to gain from more threads, and the thread count changes the order of summation.
    """
    previous_thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(previous_thread_count)


@contextmanager
def use_torch_seed(seed: int) -> Iterator[None]:
    """Seed torch's CPU generator with `seed`, and limit torch to one thread, inside the `with` block."""
    with use_single_torch_thread(), torch.random.fork_rng(devices=[]):
        # `torch.manual_seed` would also reseed the GPU generators, which `fork_rng` does not restore here.
        torch.default_generator.manual_seed(int(seed))
        yield
