"""Builders of readings files in many layouts, and the readings that they must give."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
from pytest import approx

from wattsift.readers.readings import read_readings
from wattsift.readers.rows import ReadOptions

POWER_TIMES = [datetime(2026, 3, 14, 13, minute, tzinfo=UTC) for minute in range(5)]
POWER_WATTS = [150.5, 2741.0, 1234.25, -80.0, 0.0]
EXPECTED_POWER_ROWS = [
    ("007", int(time.timestamp() * 1000), watts) for time, watts in zip(POWER_TIMES, POWER_WATTS, strict=True)
]

INTERVAL_ZONE = ZoneInfo("Europe/Brussels")
HALF_HOUR = timedelta(minutes=30)
INTERVAL_COUNT = 146
"""The number of half-hours in the three days from AUTUMN_START, of which the second has 25 hours."""
AUTUMN_START = datetime(2025, 10, 25, tzinfo=INTERVAL_ZONE)
WINTER_START = datetime(2025, 12, 1, tzinfo=INTERVAL_ZONE)
IMPORT_KWH, EXPORT_KWH = (np.random.default_rng(0).integers(1, 900, (2, INTERVAL_COUNT)) / 1000).tolist()

_SPREADSHEET_EPOCH = datetime(1899, 12, 30, tzinfo=UTC)


def read_content(directory, content, **options):
    """Write `content`, which is text or bytes, to a file in `directory`, and read it with the ReadOptions `options`.

    The file name has brackets, so that a reader that expands it as a glob fails.
    """
    path = directory / "home [1].csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_readings(path, ReadOptions(**options), 30)


def build_power_csv(
    header="meter_id,timestamp,power_w", row_template="007,{time:%Y-%m-%dT%H:%M:%SZ},{watts}", times=POWER_TIMES
):
    """Return `header`, followed by `row_template` formatted for each of `times` and POWER_WATTS."""
    lines = [
        row_template.format(
            time=time,
            berlin_time=time.astimezone(ZoneInfo("Europe/Berlin")),
            epoch_s=int(time.timestamp()),
            watts=watts,
            kw=watts / 1000,
            watts_with_comma=f"{watts:_}".replace(".", ",").replace("_", "."),
        )
        for time, watts in zip(times, POWER_WATTS, strict=True)
    ]
    return "\n".join([header, *lines, ""])


def get_power_rows(readings):
    return readings.table.select("meter_id", "time_ms", "watts").rows()


def list_interval_starts(first_start=AUTUMN_START, count=INTERVAL_COUNT, step=HALF_HOUR):
    return [first_start.astimezone(UTC) + index * step for index in range(count)]


def to_epoch_ms(times):
    return [time.timestamp() * 1000 for time in times]


def build_interval_csv(
    header, *row_templates, first_start=AUTUMN_START, count=INTERVAL_COUNT, step=HALF_HOUR, newest_first=False
):
    """Return `header`, followed by each of `row_templates` formatted for each of `count` intervals.

    The fields `kw` and `w` are the mean power of a half-hour.
    """
    lines = []
    for index, utc_start in enumerate(list_interval_starts(first_start, count, step)):
        start = utc_start.astimezone(INTERVAL_ZONE)
        import_kwh = IMPORT_KWH[index]
        export_kwh = EXPORT_KWH[index]
        fields = {
            "utc": utc_start,
            "start": start,
            "end": (utc_start + step).astimezone(INTERVAL_ZONE),
            "inclusive_end": start + step - timedelta(minutes=1),
            "end_with_24": f"{start + step:%H:%M}".replace("00:00", "24:00"),
            "serial_time": (start.replace(tzinfo=UTC) - _SPREADSHEET_EPOCH) / timedelta(days=1),
            "serial_date": start.toordinal() - _SPREADSHEET_EPOCH.toordinal(),
            "period": (utc_start - start.replace(hour=0, minute=0)) // HALF_HOUR + 1,
            "kwh": import_kwh,
            "wh": round(import_kwh * 1000),
            "w": round(import_kwh * 2000),
            "kw": import_kwh * 2,
            "half_kwh": import_kwh / 2,
            "export_kwh": export_kwh,
            "export_kw": export_kwh * 2,
            "net_kwh": round(import_kwh - export_kwh, 3),
            "kwh_comma": str(import_kwh).replace(".", ","),
            "export_comma": str(export_kwh).replace(".", ","),
            "register_kwh": round(5000 + sum(IMPORT_KWH[:index]), 3),
            "tariff": "Dag" if 7 <= start.hour < 22 else "Nacht",
        }
        lines += [template.format(**fields) for template in row_templates]
    if newest_first:
        lines.reverse()
    return "\n".join([header, *lines, ""])


def assert_intervals(table, first_start=AUTUMN_START, count=INTERVAL_COUNT, has_export=False, step=HALF_HOUR):
    """Assert that `table` has the intervals that `build_interval_csv` writes for the same arguments."""
    assert table["time_ms"].to_list() == to_epoch_ms(list_interval_starts(first_start, count, step))
    assert table["energy_kwh"].to_list() == approx(IMPORT_KWH[:count])
    assert table["export_kwh"].fill_null(0).to_list() == approx(EXPORT_KWH[:count] if has_export else [0] * count)
    assert set(table["interval_s"]) <= {None, step.total_seconds()}
    assert not table["register"].any()
