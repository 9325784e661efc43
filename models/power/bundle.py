"""The stored form of a power model: a directory with `manifest.json`, `live.onnx` and `settled.onnx`."""

from pathlib import Path
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct

from ..bundles import compute_content_id, read_bundle_files, read_manifest, write_bundle_files
from .ground_truth import ActivationRule

SHIPPED_BUNDLE_DIRECTORY = Path(__file__).parent / "shipped"
BUNDLE_FORMAT = 1
APPLIANCE_NAME_PATTERN = "^[a-z][a-z0-9_]*$"
MAX_APPLIANCES = 32
BACKWARD_WINDOW_S = 1800
_LIVE_GRAPH_FILE_NAME = "live.onnx"
_SETTLED_GRAPH_FILE_NAME = "settled.onnx"

_Probability = Annotated[float, Meta(gt=0, lt=1)]
PlattScaling = tuple[float, float]
"""The slope and offset that map the network's log-odds to calibrated log-odds."""


class ApplianceConfig(Struct, frozen=True):
    """The decision thresholds and confidence calibration of one appliance.

    The thresholds have hysteresis: the state becomes on above `on_above`, and off below the lower `off_below`.
    """

    name: Annotated[str, Meta(pattern=APPLIANCE_NAME_PATTERN)]
    rule: ActivationRule
    """The rule that produced the appliance's on/off labels for training."""
    on_above: _Probability = 0.5
    off_below: _Probability = 0.2
    settled_on_above: _Probability = 0.45
    settled_off_below: _Probability = 0.25
    on_scaling: PlattScaling = (1.0, 0.0)
    off_scaling: PlattScaling = (1.0, 0.0)
    run_scaling: PlattScaling = (1.0, 0.0)


class PowerManifest(Struct, frozen=True, kw_only=True):
    """The content of a power bundle's `manifest.json`."""

    format: int = BUNDLE_FORMAT
    method: str
    step_s: Annotated[int, Meta(ge=1, le=60)]
    steps_per_frame: Annotated[int, Meta(ge=1, le=30)]
    state_size: Annotated[int, Meta(ge=1, le=4096)]
    summary_size: Annotated[int, Meta(ge=0, le=256)]
    window_frames: Annotated[int, Meta(ge=2, le=BACKWARD_WINDOW_S)]
    appliances: Annotated[list[ApplianceConfig], Meta(min_length=1, max_length=MAX_APPLIANCES)]
    trained_on: list[str]


class PowerBundle(NamedTuple):
    """A power model's manifest and its two serialised ONNX graphs.

    `live_graph` maps `features` (frames, meters, n) and `state` (meters, state_size) to `scores` and `next_state`. Its
    scores are the log-odds by appliance and step, then each appliance's power in kW, then a summary vector in [-1, 1].

    `settled_graph` maps `features` and `notes`, both (frames, windows, n) with the newest frame first, to `scores`.
    Its scores are the log-odds by appliance and step, then the power in kW by appliance and step. The input `notes` is
    the live log-odds divided by LOG_ODDS_RANGE, followed by the summary vector.
    """

    manifest: PowerManifest
    live_graph: bytes
    settled_graph: bytes

    @property
    def id(self) -> str:
        """A hash of the bundle's content, which events carry in their `model` field."""
        return compute_content_id("power", self.manifest, self.live_graph, self.settled_graph)


def write_bundle(directory: str | Path, bundle: PowerBundle) -> None:
    graphs = {_LIVE_GRAPH_FILE_NAME: bundle.live_graph, _SETTLED_GRAPH_FILE_NAME: bundle.settled_graph}
    write_bundle_files(directory, bundle.manifest, graphs)


def read_bundle(directory: str | Path) -> PowerBundle:
    manifest = read_manifest(directory, PowerManifest, BUNDLE_FORMAT, "power")
    live_graph, settled_graph = read_bundle_files(directory, [_LIVE_GRAPH_FILE_NAME, _SETTLED_GRAPH_FILE_NAME])
    return PowerBundle(manifest, live_graph, settled_graph)
