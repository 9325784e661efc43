"""A stored waveform model: a directory with `manifest.json` and one ONNX file per ensemble member."""

from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta, Struct, field

from ..bundles import compute_content_id, read_bundle_files, read_manifest, write_bundle_files

SHIPPED_BUNDLE_DIRECTORY = Path(__file__).parent / "shipped"
BUNDLE_FORMAT = 1

IdentifierString = Annotated[str, Meta(pattern=r"^\w+$")]
MemberInputKind = Literal["columns", "ratios", "sizes", "image"]
"""The input of a member: the raw features, the ratio features, the magnitude features, or the V-I image."""


class EnsembleMember(Struct, frozen=True):
    """One classifier of the ensemble.

    Its ONNX graph maps `x` to the `probabilities` of the classes in `weights`. Probabilities that sum to less than 1
    reduce the member's influence on the fused result.
    """

    name: IdentifierString
    input_kind: MemberInputKind = field(name="reads")
    weights: dict[str, Annotated[float, Meta(ge=0)]]
    """The member's fusion weight for each class that it was trained on."""
    trained_on: list[str]
    """The names of the data sets that the member was trained on."""


class NoveltyDetector(Struct, frozen=True):
    """A load is unknown if its ratio features, divided by `scale`, are over `threshold` away from all `centres`."""

    scale: list[float]
    centres: list[list[float]]
    threshold: float = field(name="limit")


class WaveformManifest(Struct, frozen=True, kw_only=True):
    format: int = BUNDLE_FORMAT
    method: str
    use_median: bool = field(name="median")
    """Whether a steady-state cycle is the median of a window of cycles instead of their mean."""
    classes: Annotated[list[IdentifierString], Meta(min_length=2)]
    members: Annotated[list[EnsembleMember], Meta(min_length=1)]
    novelty: NoveltyDetector


class WaveformBundle(NamedTuple):
    manifest: WaveformManifest
    graphs: list[bytes]
    """The serialized ONNX model of each member, in the order of `manifest.members`."""

    @property
    def id(self) -> str:
        """The hash of the bundle's content, which classifications carry in their `model` field."""
        return compute_content_id("waveform", self.manifest, *self.graphs)


def write_bundle(directory: Path | str, bundle: WaveformBundle) -> None:
    graphs_by_file_name = dict(zip(_get_graph_file_names(bundle.manifest), bundle.graphs, strict=True))
    write_bundle_files(Path(directory), bundle.manifest, graphs_by_file_name)


def read_bundle(directory: Path) -> WaveformBundle:
    manifest = read_manifest(directory, WaveformManifest, BUNDLE_FORMAT, "waveform")
    return WaveformBundle(manifest, read_bundle_files(directory, _get_graph_file_names(manifest)))


def _get_graph_file_names(manifest: WaveformManifest) -> list[str]:
    return [f"{member.name}.onnx" for member in manifest.members]
