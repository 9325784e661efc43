"""Read NILMTK's HDF5 format, which has a pandas table at /buildingN/elec/meterM and pickled metadata.

pandas and PyTables would unpickle the metadata, which can execute code, so the file is read with h5py only.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import polars as pl

from ...schemas.errors import WattsiftError
from ..tabular.sheets import ChunkIterator
from ..tabular.table import CHUNK_ROWS
from .houses import DatasetHouse, HouseChannel
from .pickle_parser import parse_pickle_literals

_MAX_ROW_BYTES = 1024
_MAX_CHUNK_BYTES = 256 << 20
_PICKLED_NONE = b"N."
_PANDAS_NAT = np.iinfo(np.int64).min


def find_nilmtk_houses(path: Path) -> list[DatasetHouse]:
    """Return a house for each building in the file at `path`. A single building is named after the file."""
    with _open_hdf5(path) as file:
        buildings = _get_numbered_children(path, file, "building")
        if not buildings:
            raise WattsiftError(f"{path} is HDF5, but not NILMTK's: it has no /building1/elec/meter1.")
        return [
            _load_house(path, building, f"building{number}" if len(buildings) > 1 else path.stem)
            for number, building in buildings.items()
        ]


@contextmanager
def _open_hdf5(path: Path) -> Iterator[h5py.File]:
    """Open `path`, and convert the errors that a corrupt file causes within the block to `WattsiftError`."""
    try:
        with h5py.File(path, "r", locking=False) as file:
            yield file
    except (OSError, RuntimeError, KeyError, IndexError, ValueError, TypeError, AttributeError) as error:
        raise WattsiftError(f"{path} can't be read as NILMTK HDF5: {error}") from error


def _get_child(path: Path, group: Any, name: str) -> Any:
    """Return the child `name` of `group`, or None. Links and external storage, which can read any file, are errors."""
    if isinstance(group.get(name, getlink=True), h5py.SoftLink | h5py.ExternalLink):
        raise WattsiftError(f"{path}: {group.name.rstrip('/')}/{name} is a link, and links aren't followed.")
    child = group.get(name)
    if isinstance(child, h5py.Dataset) and (child.is_virtual or child.external):
        raise WattsiftError(f"{path}: {child.name} is stored in other files, which aren't opened.")
    return child


def _get_numbered_children(path: Path, group: Any, prefix: str) -> dict[int, Any]:
    """Return the children of `group` whose name is `prefix` and a number, by ascending number."""
    names_by_number = {
        int(name[len(prefix) :]): name for name in group or () if re.fullmatch(rf"{prefix}\d{{1,9}}", name)
    }
    return {number: _get_child(path, group, names_by_number[number]) for number in sorted(names_by_number)}


def _get_attribute_bytes(node: Any, name: str) -> bytes:
    value = node.attrs.get(name, b"")
    return value.encode("utf-8", "surrogateescape") if isinstance(value, str) else bytes(memoryview(value))


def _load_house(path: Path, building: Any, name: str) -> DatasetHouse:
    location = f"{path}, {building.name}"
    metadata = parse_pickle_literals(_get_attribute_bytes(building, "metadata") or _PICKLED_NONE) or {}
    meter_groups = _get_numbered_children(path, _get_child(path, building, "elec"), "meter")
    meter_metadata = metadata.get("elec_meters") or {}
    mains_numbers, selection_reason = _select_mains_meters(location, meter_metadata, list(meter_groups))
    channels = {}
    for meter_number, meter_group in meter_groups.items():
        if channel := _create_channel(path, meter_group):
            channels[meter_number] = channel
    for meter_number in mains_numbers:
        if meter_number not in channels:
            raise WattsiftError(
                f"{location}: meter{meter_number} is mains, but has no table of active or apparent power."
            )
    appliance_types = _group_appliance_types(metadata.get("appliances") or [])
    circuits = []
    for meter_number, channel in channels.items():
        if meter_number not in mains_numbers and not meter_metadata.get(meter_number, {}).get("site_meter"):
            label = " ".join(sorted(appliance_types.get(meter_number, [f"meter{meter_number}"])))
            circuits.append((label, channel))
    description = (
        f"the mains is {' + '.join(f'meter{meter_number}' for meter_number in mains_numbers)}, {selection_reason}."
    )
    return DatasetHouse(name, [channels[meter_number] for meter_number in mains_numbers], circuits, description)


def _group_appliance_types(appliances: list[Any]) -> dict[int, set[str]]:
    """Return the types of `appliances`, by the number of the meter that measures them."""
    types_by_meter: dict[int, set[str]] = {}
    for appliance in appliances:
        appliance_type = appliance.get("type")
        for meter_number in appliance.get("meters") or ():
            if isinstance(appliance_type, str):
                types_by_meter.setdefault(meter_number, set()).add(appliance_type)
    return types_by_meter


def _select_mains_meters(
    location: str, meter_metadata: dict[int, Any], stored_numbers: list[int]
) -> tuple[list[int], str]:
    """Return the numbers of the meters in `meter_metadata` that sum to the mains, and the reason for the selection.

    As in NILMTK, these are the meters that are marked `site_meter` and not `disabled`.
    """
    marked_numbers = [number for number, meter in meter_metadata.items() if meter.get("site_meter")]
    enabled_numbers = [number for number in marked_numbers if not meter_metadata[number].get("disabled")]
    mains_numbers = enabled_numbers if set(enabled_numbers) & set(stored_numbers) else marked_numbers
    if mains_numbers:
        if len(mains_numbers) > 1 and len({meter_metadata[number].get("device_model") for number in mains_numbers}) > 1:
            mains_numbers = [number for number in mains_numbers if number in stored_numbers]
            if len(mains_numbers) != 1:
                raise WattsiftError(
                    f"{location} has site meters of different models, which may be legs to sum, or may each measure "
                    "the entire house. Mark the redundant one `disabled` in the metadata."
                )
        return mains_numbers, "marked `site_meter`"
    parent_numbers = {meter.get("submeter_of") for meter in meter_metadata.values()} - {None}
    if len(parent_numbers) == 1 and parent_numbers <= set(stored_numbers):
        return list(parent_numbers), "of which the others are submeters"
    if not meter_metadata and len(stored_numbers) == 1:
        return stored_numbers, "the only meter"
    raise WattsiftError(f"{location}: no meter is marked `site_meter`, so the mains is unknown.")


def _create_channel(path: Path, meter_group: Any) -> HouseChannel | None:
    """Return a channel for the active, or else the apparent, power of `meter_group`, or None if it has neither."""
    table = _get_child(path, meter_group, "table")
    if not isinstance(table, h5py.Dataset):
        return None
    # pandas stores the columns in 2-D fields after the index, and their names in the attribute `<field>_kind`.
    power_columns = {}
    for field_name in table.dtype.names[1:]:
        column_names = parse_pickle_literals(_get_attribute_bytes(table, f"{field_name}_kind"))
        for column_index, column_name in enumerate(column_names):
            if isinstance(column_name, list) and column_name[0] == "power" and column_name[1] in ("active", "apparent"):
                power_columns[column_name[1]] = (field_name, column_index)
    power_column = power_columns.get("active") or power_columns.get("apparent")
    if not power_column:
        return None
    chunk_bytes = table.dtype.itemsize * (table.chunks[0] if table.chunks else 1)
    if table.ndim != 1 or table.dtype.itemsize > _MAX_ROW_BYTES or chunk_bytes > _MAX_CHUNK_BYTES:
        raise WattsiftError(f"{path}: {table.name} has rows of over 1 KiB, or chunks of over 256 MiB.")
    return HouseChannel(
        source_description=f"{path}, {meter_group.name}",
        read_chunks=partial(_read_channel_chunks, path, table.name, *power_column),
        is_apparent="active" not in power_columns,
    )


def _read_channel_chunks(path: Path, table_name: str, field_name: str, column_index: int) -> ChunkIterator:
    """Yield `time_ms` and `watts` from column `column_index` of the field `field_name` of the table `table_name`."""
    with _open_hdf5(path) as file:
        table: Any = file[table_name]
        _load_compression_filters(path, table)
        index_match = re.fullmatch(r"datetime64(\[\w+\])?", _get_attribute_bytes(table, "index_kind").decode())
        if not index_match:
            raise WattsiftError(f"{path}: {table_name} isn't indexed by time.")
        index_dtype = f"M8{index_match[1] or '[ns]'}"
        max_row_count = table.id.get_num_chunks() * table.chunks[0] if table.chunks else table.id.get_storage_size()
        if len(table) > max_row_count:
            raise WattsiftError(f"{path}: {table_name} declares more rows than it stores.")
        for start_index in range(0, len(table), CHUNK_ROWS):
            rows = table[start_index : start_index + CHUNK_ROWS]
            time_ms = rows["index"].astype(index_dtype).astype("M8[ms]").astype(np.int64)
            watts = rows[field_name].reshape(len(rows), -1)[:, column_index].astype(np.float64)
            has_time = rows["index"] != _PANDAS_NAT
            chunk = pl.DataFrame({"time_ms": time_ms[has_time], "watts": watts[has_time]})
            yield chunk, (start_index + len(rows)) / len(table)


def _load_compression_filters(path: Path, table: Any) -> None:
    """Import hdf5plugin if `table` uses a filter that h5py lacks, such as bzip2 or NILMTK's default, Blosc."""
    properties = table.id.get_create_plist()
    for filter_id, _, _, filter_name in map(properties.get_filter, range(properties.get_nfilters())):
        if not h5py.h5z.filter_avail(filter_id):
            import_module("hdf5plugin")
            if not h5py.h5z.filter_avail(filter_id):
                raise WattsiftError(
                    f"{path} is compressed with HDF5 filter {filter_id} {filter_name.decode(errors='replace')}, which "
                    "isn't available. Recompress it with `h5repack -f GZIP=4`."
                )
