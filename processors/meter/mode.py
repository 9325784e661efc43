"""How the meter processor is configured for each of its drivers."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class ProcessingMode:
    """Slice sizes and enabled stages. No field changes a result that two modes both compute, unlike `file_rules`."""

    max_power_readings_per_slice: int
    max_interval_readings_per_slice: int
    interval_cache_rows: int
    """The number of interval meters whose 10 kB rows are kept uncompressed."""
    computes_energy: bool = True
    """Whether the energy and alert stages run."""
    computes_regional_totals: bool = True
    """Whether energy is summed by region and month, for the sales agent."""
    ends_runs_on_flush: bool = False
    """Whether a flush also returns the events and runs that it truncates."""


TOPIC_MODE = ProcessingMode(
    max_power_readings_per_slice=32_768, max_interval_readings_per_slice=16_384, interval_cache_rows=512
)
"""For the worker and replay, which hold many partitions at once."""

FILE_MODE = ProcessingMode(
    max_power_readings_per_slice=65_536,
    max_interval_readings_per_slice=65_536,
    interval_cache_rows=20_000,
    computes_regional_totals=False,
)
"""For files and DataFrames. Their events and runs are those that a topic would have after the same readings."""

EVALUATION_MODE = replace(FILE_MODE, computes_energy=False, ends_runs_on_flush=True)
"""For scoring a power model, where every `on` event needs an end."""
