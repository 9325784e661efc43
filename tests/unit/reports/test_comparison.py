import shutil

import numpy as np
import pytest

from tests.helpers.factories import SENSITIVE_RULES_PATH, START_TIME, make_kettle_readings, run_cli, write_readings_csv
from wattsift.models.power.homes import LabelledHome
from wattsift.reports.comparison import compare, compare_alerts, read_results
from wattsift.reports.disaggregation import disaggregate
from wattsift.schemas.errors import WattsiftError
from wattsift.schemas.times import to_epoch_ms

DURATION_S = 7200


@pytest.fixture(scope="module")
def results_directory(tmp_path_factory):
    """Return the parent of three result directories.

    `both` has a kettle run at the meters m and n, `one` has a run only at m, and `none` has only n, without a run.
    """
    directory = tmp_path_factory.mktemp("results")
    m_kettle_readings = make_kettle_readings(6, "m", DURATION_S)
    n_kettle_readings = make_kettle_readings(6, "n", DURATION_S)
    n_constant_readings = [("n", elapsed_s, 150.0) for _, elapsed_s, _ in n_kettle_readings]
    readings_by_name = {
        "both": m_kettle_readings + n_kettle_readings,
        "one": m_kettle_readings + n_constant_readings,
        "none": n_constant_readings,
    }
    for name, readings in readings_by_name.items():
        readings_path = write_readings_csv(directory / f"{name}.csv", readings)
        disaggregate(readings_path, directory / name, rules=SENSITIVE_RULES_PATH)
    return directory


def make_kettle_labels(meter_id):
    elapsed_s = np.arange(0, DURATION_S, 6)
    kettle_w = np.where((elapsed_s >= 1200) & (elapsed_s < 1380), 2700, 0).astype(np.float32)
    return LabelledHome(meter_id, to_epoch_ms(START_TIME) + elapsed_s * 1000, kettle_w, {"kettle": kettle_w})


def test_compare_counts_lost_events_moved_energy_and_f1(results_directory):
    homes = [make_kettle_labels("m"), make_kettle_labels("n")]

    table = compare(read_results(results_directory / "both"), read_results(results_directory / "one"), homes)

    row = table.filter(appliance="kettle").row(0, named=True)
    assert row["on events, first"] == 2
    assert row["on events, second"] == 1
    assert row["lost"] == 1
    assert row["gained"] == 0
    assert row["kWh moved"] == pytest.approx(2.7 * 180 / 3600, rel=0.1)
    for prediction_kind in ("live", "settled"):
        assert row[f"{prediction_kind} F1, first"] == pytest.approx(1)
        assert row[f"{prediction_kind} F1, second"] == pytest.approx(2 / 3)


def test_compare_alerts_counts_alerts_per_home_month(results_directory):
    table = compare_alerts(read_results(results_directory / "both"), read_results(results_directory / "one"))

    home_months = 2 * DURATION_S / (30.44 * 86_400)
    expected_row = {
        "alerts, first": 2,
        "per home-month, first": 2 / home_months,
        "alerts, second": 1,
        "per home-month, second": 1 / home_months,
        "lost": 1,
        "gained": 0,
    }
    row = table.filter(rule="busy").drop("rule").row(0, named=True)
    assert list(row) == list(expected_row)
    assert row == pytest.approx(expected_row, rel=0.01)


def test_read_results_accepts_mixed_numeric_ids_and_an_empty_energy_file(results_directory, tmp_path):
    directory = shutil.copytree(results_directory / "one", tmp_path / "one")
    energy_path = directory / "energy_daily.csv"
    rows = "".join(f"{meter_id},other,86400\n" for meter_id in [*range(200), "m"])
    energy_path.write_text(f"meter_id,appliance,covered_s\n{rows}")
    assert read_results(directory).home_months == pytest.approx(201 / 30.44)

    energy_path.write_text("")
    assert read_results(str(directory)).home_months == 0


def test_read_results_rejects_a_directory_without_results(results_directory):
    with pytest.raises(WattsiftError, match="finished replay"):
        read_results(results_directory)


def test_compare_command_accepts_results_without_events(results_directory, tmp_path):
    output = run_cli("compare", results_directory / "none", results_directory / "one", "--out", tmp_path)

    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in output.splitlines()]
    assert rows[0][:2] == ["", "kettle"]
    assert rows[5][:2] == ["gained", "1"]
    assert "events gained" in (tmp_path / "report.html").read_text()
