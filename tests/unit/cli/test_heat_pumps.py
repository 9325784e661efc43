from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from tests.helpers.heat_pump_homes import make_survey
from wattsift.cli.main import app
from wattsift.schemas.errors import WattsiftError
from wattsift.schemas.times import to_epoch_ms

START_MS = to_epoch_ms(datetime(2026, 1, 1, tzinfo=UTC))


def write_interval_readings(path, homes):
    """Write the 15-minute readings of `homes` to the CSV file `path`, with the meter ids `m<index>`."""
    tables = []
    for meter_index, daily_loads in enumerate(homes):
        energy_kwh = np.hstack([daily_load.power_w for daily_load in daily_loads]) / 4000
        timestamps = pl.from_epoch(pl.Series(START_MS + 900_000 * np.arange(len(energy_kwh))), "ms")
        tables.append(pl.DataFrame({"meter_id": f"m{meter_index}", "timestamp": timestamps, "energy_kwh": energy_kwh}))
    pl.concat(tables).write_csv(path)


def test_commands_train_and_evaluate_a_model_on_a_survey(tmp_path):
    survey = make_survey(24)
    readings_path = tmp_path / "readings.csv"
    labels_path = tmp_path / "labels.csv"
    model_directory = tmp_path / "model"
    write_interval_readings(readings_path, survey.homes)
    labels = [*survey.has_heat_pump.tolist(), True]  # The extra meter, m24, has no readings.
    pl.DataFrame({"meter_id": [f"m{meter_index}" for meter_index in range(25)], "heat_pump": labels}).write_csv(
        labels_path
    )

    def run_command(command, *options):
        arguments = [command, "heat-pump", readings_path, "--labels", labels_path, *options]
        return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).output

    training_output = run_command("train", "--out", model_directory)
    assert "1 labelled meter(s) have no readings, such as 'm24'" in training_output
    evaluation_output = run_command("evaluate", "--model", model_directory)
    assert "AUC: 1.000\nThe model was trained on readings.csv" in evaluation_output
    cross_validation_output = run_command("evaluate", "--folds", 4)
    assert float(cross_validation_output.split("AUC:")[1]) > 0.8

    with pytest.raises(WattsiftError, match="--folds"):
        run_command("evaluate", "--folds", 4, "--model", model_directory)
    labels_path.write_text("meter_id,heat_pump\nother,yes\n")
    with pytest.raises(WattsiftError, match="No meter of"):
        run_command("evaluate")
