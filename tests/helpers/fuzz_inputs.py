"""Coverage-guided fuzzing of the record decoder and the file reader: ./dev fuzz [libFuzzer options]

An input that starts with "csv" is the content of a readings file. Any other input has one record value per line.
"""

import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import atheris

# numba can't compile instrumented code, so the kernels are imported before the instrumentation starts.
import wattsift.processors.power.engine  # noqa: F401

with atheris.instrument_imports(include=["wattsift"], enable_loader_override=False):
    from tests.helpers.factories import (
        create_meter_processor,
        make_batch,
        make_kettle_readings,
        make_record,
        make_records,
        write_readings_csv,
    )
    from wattsift.readers.readings import read_readings
    from wattsift.readers.rows import ReadOptions
    from wattsift.schemas.errors import WattsiftError

_CSV_PREFIX = b"csv"


def run_fuzz_input(csv_path, fuzz_input):
    """Pass `fuzz_input` to the file reader, through a file at `csv_path`, or to the meter processor."""
    if fuzz_input.startswith(_CSV_PREFIX):
        csv_path.write_bytes(fuzz_input.removeprefix(_CSV_PREFIX))
        with suppress(WattsiftError):
            read_readings(csv_path, ReadOptions(timezone="Europe/London"), grace_s=30)
    else:
        values = fuzz_input.split(b"\n")
        processor = create_meter_processor()
        processor.process(make_batch([(b"m", value) for value in values]))
        assert processor.counts.total() >= len(values)


def build_seed_inputs(csv_path):
    """Return the initial corpus. `csv_path` is used as a temporary file."""
    single_records = make_records(make_kettle_readings(cadence_s=60)[18:25])
    packed_and_forget_records = [
        make_record("m", 0, [1, None, 3e3] * 4, interval_s=20),
        make_record("m", 99, [1.5, 2], offsets_s=[0, 500.25]),
        make_record("m", 0, None, forget=True, more=[[{"a": "\\"}]]),
    ]
    plain_csv = write_readings_csv(csv_path, make_kettle_readings()[:4]).read_bytes()
    localized_csv = b'Title\nMeter;Time;Power (kW)\n"a";26/10/2025 01:30;1,5\na;26/10/25 1:10:00 AM +01;1.234,5\n'
    return [
        b"\n".join(value for _, value in single_records),
        b"\n".join(value for _, value in packed_and_forget_records),
        _CSV_PREFIX + plain_csv,
        _CSV_PREFIX + localized_csv,
    ]


def main():
    with TemporaryDirectory() as temporary_directory:
        csv_path = Path(temporary_directory, "in.csv")
        corpus_directory = Path(temporary_directory, "corpus")
        corpus_directory.mkdir()
        for index, seed_input in enumerate(build_seed_inputs(csv_path)):
            (corpus_directory / str(index)).write_bytes(seed_input)
            run_fuzz_input(csv_path, seed_input)
        fuzzer_arguments = [*sys.argv, "-max_len=1500", "-artifact_prefix=build/", str(corpus_directory)]
        atheris.Setup(fuzzer_arguments, partial(run_fuzz_input, csv_path))
        Path("build").mkdir(exist_ok=True)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
