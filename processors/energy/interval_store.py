"""Each interval meter's recent intervals, stored so that duplicates are detected and corrections can be applied.

The intervals occupy the slots of a ring buffer, in timestamp order. A slot's index counts from the oldest slot.
"""

from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...models.interval.summary import SUMMARY_SIZE
from ...models.jit import jit_no_alloc, to_int64
from ...schemas.energy import INTERVAL_END_USES
from .daily_aggregates import DAY_DTYPE, DailyAggregates
from .output_buffer import get_entry_size
from .weather import FIT_SIZE, WeatherLookup

SLOT_COUNT = 296
"""The capacity of the ring buffer, which holds more than 72 hours of quarter-hour intervals."""
INTERVAL_RETENTION_DAYS = 8

# The kind of readings that a meter sends.
KIND_UNSET = 0
KIND_INTERVALS = 1
KIND_REGISTERS = 2

# The indices of a meter's two registers.
IMPORT_REGISTER = 0
EXPORT_REGISTER = 1

# The indices of the two load components that are regressed on degree days separately.
BASE_LOAD = 0  # the daily minimum power
VARIABLE_LOAD = 1  # the import above that minimum, excluding sustained load

SLOT_DTYPE = np.dtype(
    [
        ("timestamp_s", "<u4"),  # epoch seconds
        ("length_s", "<u4"),  # 0 while the length is unknown; the interval is not published until then
        ("import_kwh", "<f4"),
        ("export_kwh", "<f4"),
        ("always_on_w", "<f4"),
        ("price", "<f4"),
        ("sustained_level", "<u2"),  # the power of the sustained load, quantized by the attribution module
        ("revision_count", "<u2"),
    ]
)
SlotRecord = Annotated[Any, SLOT_DTYPE]
SlotArray = Annotated[Any, SLOT_DTYPE]

BUFFER_HEADER_DTYPE = np.dtype(
    [
        ("head_index", "<i8"),  # the position of the oldest slot in the slot array
        ("slot_count", "<i8"),
        ("kind", "<i8"),
        ("interval_s", "<i8"),  # the declared interval length, or else the minimum spacing of the newest readings
        ("open_start_s", "<i8"),  # the start of a register's open interval
        ("heat_pump_probability", "<f8"),  # as of the last complete day, or NaN
        ("time_convention", "<i8"),  # a checksum of the time zone and the `interval_stamp` setting
        ("frozen_until_ms", "<i8"),  # intervals that start earlier were stored under another time convention
        ("suspect_jump_s", "<i8"),  # the timestamp of a rejected register reading far ahead of the previous one
    ]
)
BufferHeaderArray = Annotated[Any, BUFFER_HEADER_DTYPE]

REGISTER_DTYPE = np.dtype(
    [
        ("time_s", "<i8"),  # the timestamp of the last accepted reading
        ("value_kwh", "<f8"),  # the maximum value since the last reset
        ("open_kwh", "<f8"),  # the energy of the open interval
        ("peak_kw", "<f8"),
        ("suspect_time_s", "<i8"),  # the timestamp of the last suspect reading, or 0 once a reading is accepted
        ("suspect_kwh", "<f8"),
        ("has_consistent_rate", "<i8"),  # the last two suspect readings increased at a similar rate
    ]
)
RegisterRecord = Annotated[Any, REGISTER_DTYPE]
RegisterArray = Annotated[Any, REGISTER_DTYPE]

HVAC_SHARES_DTYPE = np.dtype(
    [
        ("local_day", "<i4"),
        ("is_fitted", "<i4"),  # the day has been added to the weather fits
        ("shares", "<f4", (2, 2)),  # for each load component, the fractions attributed to heating and to cooling
    ]
)
HvacSharesArray = Annotated[Any, HVAC_SHARES_DTYPE]

INTERVAL_ROW_DTYPE = np.dtype(
    [
        ("buffer_header", BUFFER_HEADER_DTYPE),
        ("registers", REGISTER_DTYPE, (2,)),
        ("weather_fits", "<f8", (2, FIT_SIZE)),  # one per load component
        ("daily_totals", "<f8", (INTERVAL_RETENTION_DAYS, get_entry_size(len(INTERVAL_END_USES)))),
        ("days", DAY_DTYPE, (INTERVAL_RETENTION_DAYS,)),
        ("hvac_shares", HVAC_SHARES_DTYPE, (INTERVAL_RETENTION_DAYS,)),
        ("heat_pump_summary", "<f4", (SUMMARY_SIZE,)),
        ("slots", SLOT_DTYPE, (SLOT_COUNT,)),
    ],
    align=True,
)
IntervalRows = Annotated[Any, INTERVAL_ROW_DTYPE]


class IntervalStore(NamedTuple):
    """The state that the interval kernels use. The first six fields are columns of the cached `IntervalRows`."""

    buffer_header: BufferHeaderArray
    registers: RegisterArray
    weather_fits: NDArray[np.float64]
    hvac_shares: HvacSharesArray
    heat_pump_summary: NDArray[np.float32]
    slots: SlotArray
    daily_aggregates: DailyAggregates
    weather_lookup: WeatherLookup
    heat_pump_weights: NDArray[np.float64]
    is_timestamp_at_end: bool


@jit_no_alloc
def get_slot(store: IntervalStore, row_index: int, slot_index: int) -> SlotRecord:
    return store.slots[row_index, (store.buffer_header[row_index].head_index + slot_index) % SLOT_COUNT]


@jit_no_alloc
def get_slot_start_ms(store: IntervalStore, row_index: int, slot: SlotRecord) -> int:
    """Return the start of the interval in `slot`. The timestamp of a register's interval is always its start."""
    start_s = to_int64(slot.timestamp_s)
    if store.is_timestamp_at_end and store.buffer_header[row_index].kind == KIND_INTERVALS:
        start_s -= to_int64(slot.length_s)
    return start_s * 1000


@jit_no_alloc
def count_slots_until(store: IntervalStore, row_index: int, timestamp_s: int) -> int:
    """Return the number of slots whose timestamp is at or before `timestamp_s`."""
    slot_count = store.buffer_header[row_index].slot_count
    while slot_count and get_slot(store, row_index, slot_count - 1).timestamp_s > timestamp_s:
        slot_count -= 1
    return slot_count


@jit_no_alloc
def insert_slot(store: IntervalStore, row_index: int, slot_index: int, timestamp_s: int) -> int:
    """Insert an empty slot before `slot_index`, and return its index. A full buffer first evicts its oldest slot."""
    header = store.buffer_header[row_index]
    if header.slot_count == SLOT_COUNT:
        header.head_index = (header.head_index + 1) % SLOT_COUNT
        header.slot_count = SLOT_COUNT - 1
        slot_index -= 1
    for ring_index in range(header.head_index + header.slot_count, header.head_index + slot_index, -1):
        store.slots[row_index, ring_index % SLOT_COUNT] = store.slots[row_index, (ring_index - 1) % SLOT_COUNT]
    header.slot_count += 1

    slot = get_slot(store, row_index, slot_index)
    slot.timestamp_s = timestamp_s
    slot.length_s = 0
    slot.import_kwh = 0
    slot.export_kwh = 0
    slot.always_on_w = 0
    slot.sustained_level = 0
    slot.revision_count = 0
    return slot_index
