from tests.helpers.waveform_files import simulate_feature_rows
from wattsift.models.waveform.features import FEATURE_COLUMNS
from wattsift.reports.classification import classify


def test_only_invalid_rows_are_skipped(tmp_path):
    laptop_row, vacuum_row = (",".join(map(str, row)) for row in simulate_feature_rows(["laptop", "vacuum"]))
    invalid_row = "120,x" + ",1" * 8
    path = tmp_path / "loads.csv"
    path.write_text("\n".join([",".join(FEATURE_COLUMNS), laptop_row, invalid_row, vacuum_row, ""]))
    summary = classify(path)
    assert [(result["line"], result["appliance"]) for result in summary.results] == [(2, "laptop"), (4, "vacuum")]
    assert summary.diagnostics == ["Line 3 was skipped: p_w is missing, negative or not a number."]
