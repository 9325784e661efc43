"""Check that energy is conserved, and generate the time zones and dates to check it on."""

import pytest
from hypothesis import strategies

from tests.helpers.energy_records import get_latest_revisions, sum_energy
from tests.helpers.factories import to_elapsed_seconds

SEEDS = strategies.integers(0, 2**32)
TIMEZONES = strategies.sampled_from(["Europe/London", "America/Santiago", "Australia/Lord_Howe", "Asia/Kathmandu"])
DATES_BEFORE_DST_TRANSITIONS = strategies.sampled_from(
    ["2026-03-28", "2026-10-24", "2026-04-04", "2026-09-05", "2026-10-03"]
)


def assert_energy_conserved(output, import_kwh, export_kwh):
    """Assert that the intervals and the days in `output` both sum to `import_kwh` and `export_kwh`.

    The end uses of each record must also be non-negative and sum to its import.
    """
    for period in ("interval", "day"):
        records = get_latest_revisions(output, period)
        assert sum_energy(records) == pytest.approx(import_kwh, rel=1e-5, abs=1e-3), period
        assert sum_energy(records, "export_kwh") == pytest.approx(export_kwh, rel=1e-5, abs=1e-3), period
        for record in records:
            length_s = to_elapsed_seconds(record["end"]) - to_elapsed_seconds(record["start"])
            assert sum(record["energy_kwh"].values()) == pytest.approx(record["import_kwh"], abs=1e-5), record
            assert min(record["energy_kwh"].values(), default=0) >= 0, record
            assert record["covered_s"] <= length_s, record
