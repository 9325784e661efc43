"""The Muon optimiser (Jordan et al. 2024), which orthogonalises the momentum before each step.

torch's implementation computes in bfloat16, which most CPUs only emulate.
"""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor

_MOMENTUM = 0.95
_ADAM_UPDATE_RMS = 0.2
_NEWTON_SCHULZ_ITERATIONS = 5
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, 4.775, 2.0315)
"""The magnitudes of the linear, cubic and quintic coefficients. The cubic term is subtracted."""


class Muon(torch.optim.Optimizer):
    """An optimiser for weight matrices, with updates scaled to Adam's RMS so that the same `lr` applies."""

    def __init__(self, parameters: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Callable[[], float] | None = None) -> None:  # pyright: ignore[reportIncompatibleMethodOverride]
        """Update every parameter from its gradient. `closure` is part of torch's interface, and is ignored."""
        for group in self.param_groups:
            for weight in group["params"]:
                momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
                momentum.lerp_(weight.grad, 1 - _MOMENTUM)
                nesterov_direction = weight.grad.lerp(momentum, _MOMENTUM)
                step_size = _ADAM_UPDATE_RMS * group["lr"] * max(weight.shape) ** 0.5
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(_orthogonalise_matrix(nesterov_direction), alpha=step_size)


def _orthogonalise_matrix(matrix: Tensor) -> Tensor:
    """Return `matrix` with every singular value moved towards 1 by the Newton-Schulz iteration."""
    row_count, column_count = matrix.shape
    if row_count > column_count:  # The transpose has the smaller Gram matrix.
        return _orthogonalise_matrix(matrix.T).T
    linear_coefficient, cubic_coefficient, quintic_coefficient = _NEWTON_SCHULZ_COEFFICIENTS
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(_NEWTON_SCHULZ_ITERATIONS):
        gram_matrix = matrix @ matrix.T
        matrix = (
            linear_coefficient * matrix
            + (quintic_coefficient * gram_matrix @ gram_matrix - cubic_coefficient * gram_matrix) @ matrix
        )
    return matrix
