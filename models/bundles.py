"""Storage that all models share. A bundle is a directory with `manifest.json` and any ONNX files."""

import os
from collections.abc import Iterable, Mapping
from hashlib import sha256
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from ..schemas.errors import WattsiftError, wrap_write_errors

ManifestT = TypeVar("ManifestT")

_MANIFEST_FILE_NAME = "manifest.json"
_CONTENT_ID_HEX_DIGITS = 12


def compute_content_id(model_kind: str, manifest: msgspec.Struct, *graphs: bytes) -> str:
    """Return `<model_kind>-<hash>`, where the hash covers `manifest` and `graphs`."""
    content = b"".join([msgspec.json.encode(manifest), *graphs])
    return f"{model_kind}-{sha256(content).hexdigest()[:_CONTENT_ID_HEX_DIGITS]}"


def write_bundle_files(directory: str | Path, manifest: msgspec.Struct, graphs: Mapping[str, bytes]) -> None:
    """Write `manifest` and `graphs`, which is keyed by file name, to `directory`."""
    directory = Path(directory)
    with wrap_write_errors("model", directory):
        directory.mkdir(exist_ok=True)
        for file_name, graph in graphs.items():
            (directory / file_name).write_bytes(graph)
        manifest_json = msgspec.json.format(msgspec.json.encode(manifest))
        (directory / _MANIFEST_FILE_NAME).write_bytes(manifest_json + b"\n")


def read_manifest(
    directory: str | Path, manifest_type: type[ManifestT], expected_format: int, model_kind: str
) -> ManifestT:
    """Decode the manifest in `directory` as `manifest_type`. `model_kind` names the model in error messages."""
    (manifest_json,) = read_bundle_files(directory, [_MANIFEST_FILE_NAME])
    try:
        # The format is checked first, because a manifest of another format may not match `manifest_type`.
        actual_format = msgspec.json.decode(manifest_json, type=dict).get("format")
        if actual_format != expected_format:
            raise WattsiftError(
                f"{directory} has bundle format {actual_format}; this wattsift reads format {expected_format}."
            )
        return msgspec.json.decode(manifest_json, type=manifest_type)
    except msgspec.DecodeError as error:
        raise WattsiftError(f"{directory} is not a model bundle for {model_kind}: {error}") from error


def read_bundle_files(directory: str | Path, file_names: Iterable[str]) -> list[bytes]:
    """Return the content of each of `file_names` in `directory`."""
    try:
        return [Path(directory, file_name).read_bytes() for file_name in file_names]
    except OSError as error:
        raise WattsiftError(f"{directory} is not a model bundle: {error}") from error


def create_inference_session(graph: bytes) -> Any:
    """Return a single-threaded `onnxruntime.InferenceSession` for the serialised ONNX model `graph`."""
    # Unless this variable is set before the import, onnxruntime writes a device id and an upload queue to $HOME.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # Additional threads busy-wait, which raises the CPU time per reading.
    try:
        return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # onnxruntime's exceptions have no narrower base class.
        raise WattsiftError(f"The model's ONNX files can't be loaded: {error}") from error
