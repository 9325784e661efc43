"""Detection of a file's format."""

from tests.helpers.format_files import write_text_file
from wattsift.readers.formats.dispatch import read_detected_format
from wattsift.readers.rows import ReadOptions


def test_tables_and_missing_paths_match_no_format(data_directory, tmp_path):
    csv_with_obis_header = write_text_file(tmp_path / "a.xml", "time,1-0:1.8.1(kWh)\n2024-01-01,5\n")
    refit_directory = data_directory / "native/refit_csv"
    for path in (refit_directory / "House_2.csv", refit_directory, csv_with_obis_header, tmp_path / "missing"):
        assert read_detected_format(path, ReadOptions(), []) is None
