"""The training configuration of a waveform model."""

from dataclasses import dataclass
from typing import Literal

from ....schemas.classifications import UNKNOWN_APPLIANCE
from ....schemas.errors import WattsiftError
from ..bundle import WaveformBundle
from ..examples import WaveformExamples
from .default import fit_default_model
from .paper import DEFAULT_EPOCH_COUNT, fit_paper_model


@dataclass(frozen=True)
class Recipe:
    method: Literal["default", "paper"] = "default"
    seed: int = 0
    epochs: int = DEFAULT_EPOCH_COUNT
    """The number of training epochs, used only if `method` is "paper"."""

    @property
    def median(self) -> bool:
        """Whether `method` expects each example to be the median of its cycles instead of their mean."""
        return self.method == "paper"

    def fit(self, examples: WaveformExamples) -> WaveformBundle:
        classes = examples.classes
        if len(classes) < 2 or UNKNOWN_APPLIANCE in classes:
            raise WattsiftError(
                f"Training needs two or more labels, and none may be `{UNKNOWN_APPLIANCE}`. "
                f"The labels are: {', '.join(classes)}."
            )
        if self.method == "paper":
            return fit_paper_model(examples, self.seed, self.epochs)
        return fit_default_model(examples, self.seed)
