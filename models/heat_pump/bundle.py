"""The stored form of a heat pump model: a directory with `manifest.json`, which also contains the weights."""

from pathlib import Path
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from ..bundles import compute_content_id, read_manifest, write_bundle_files
from ..interval.features import FEATURE_COUNT, FloatArray
from ..interval.summary import SUMMARY_STEPS_S

SHIPPED_BUNDLE_DIRECTORY = Path(__file__).parent / "shipped"
BUNDLE_FORMAT = 1

FeatureVector = Annotated[list[float], Meta(min_length=FEATURE_COUNT, max_length=FEATURE_COUNT)]


class RadialBasisNetwork(Struct, frozen=True):
    """The classifier for readings at `step_s`.

    Its log-odds are `bias` plus the sum over the centres of `gain * exp(-|scales * features - centre|^2)`.
    """

    step_s: int
    bias: float
    scales: FeatureVector
    gains: list[float]
    centres: list[FeatureVector]


class HeatPumpManifest(Struct, frozen=True, kw_only=True):
    """The content of a heat pump bundle's `manifest.json`, with one network for each of SUMMARY_STEPS_S."""

    format: int = BUNDLE_FORMAT
    trained_on: list[str]
    networks: list[RadialBasisNetwork]

    def __post_init__(self) -> None:
        steps_s = tuple(network.step_s for network in self.networks)
        gain_counts = {len(network.gains) for network in self.networks}
        centre_counts = {len(network.centres) for network in self.networks}
        if steps_s != SUMMARY_STEPS_S or len(gain_counts | centre_counts) > 1:
            raise ValueError(f"Expected networks of one size, with the step_s values {SUMMARY_STEPS_S}")

    @property
    def id(self) -> str:
        """A hash of the manifest's content."""
        return compute_content_id("heat-pump", self)

    def flatten_weights(self) -> FloatArray:
        """Concatenate `bias`, `scales` and each (gain, centre) pair of all `networks`, for compiled code."""
        weights: list[float] = []
        for network in self.networks:
            weights += [network.bias, *network.scales]
            for gain, centre in zip(network.gains, network.centres, strict=True):
                weights += [gain, *centre]
        return np.array(weights)


def write_bundle(directory: str | Path, manifest: HeatPumpManifest) -> None:
    write_bundle_files(directory, manifest, graphs={})


def read_bundle(directory: str | Path) -> HeatPumpManifest:
    return read_manifest(directory, HeatPumpManifest, BUNDLE_FORMAT, "heat pumps")
