"""Measure the peak memory of `disaggregate` on 50 million rows: python -m benchmarks.large_file [--write]"""

import resource
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from wattsift.models.power.fleet import SimulatedFleet

from .harness import FILE_START_MS, append_readings_csv, write_docs_section

_METER_COUNT = 1000
_READINGS_PER_METER = 50_000
_CHUNK_READINGS_PER_METER = 1000
_KIB_PER_MB = 977


def _write_large_csv(path: Path) -> None:
    fleet = SimulatedFleet(_METER_COUNT, cadence_s=30, start_ms=FILE_START_MS)
    with path.open("wb") as file:
        for start_index in range(0, _READINGS_PER_METER, _CHUNK_READINGS_PER_METER):
            append_readings_csv(fleet.generate_readings(start_index, _CHUNK_READINGS_PER_METER), file)


def main() -> None:
    with TemporaryDirectory() as directory:
        path = Path(directory, "readings.csv")
        _write_large_csv(path)
        start_s = time.perf_counter()
        subprocess.run([sys.executable, "-m", "wattsift.cli", "disaggregate", path, "--out", directory], check=True)
        elapsed_s = time.perf_counter() - start_s
        peak_memory_mb = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / _KIB_PER_MB
    row_count = _METER_COUNT * _READINGS_PER_METER
    section_text = f"A CSV of {row_count:,} rows of {_METER_COUNT:,} meters took {peak_memory_mb:.0f} MB at most."
    print(section_text, f"It ran for {elapsed_s:.0f} s.")
    if "--write" in sys.argv:
        write_docs_section("files.md", "large_file", section_text)


if __name__ == "__main__":
    main()
