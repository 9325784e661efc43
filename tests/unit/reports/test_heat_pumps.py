from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest

from tests.helpers.heat_pump_homes import make_survey
from wattsift.models.heat_pump.metrics import compute_roc_auc
from wattsift.readers.readings import read_readings
from wattsift.readers.rows import ReadOptions
from wattsift.reports.heat_pumps import out_of_fold, predict, read_survey, split_into_local_days, train
from wattsift.schemas.errors import WattsiftError
from wattsift.schemas.times import to_epoch_ms


def test_days_are_split_in_local_time_and_energy_is_converted_to_mean_power():
    local_midnight_ms = to_epoch_ms(datetime(2026, 3, 27, 23, tzinfo=UTC))
    hour_indices = [*range(47), 0]  # The last reading corrects the first. The second day is 23 hours long.
    readings = pl.DataFrame(
        {
            "meter_id": "m",
            "time_ms": [local_midnight_ms + 3_600_000 * hour_index for hour_index in hour_indices],
            "watts": None,
            "energy_kwh": [0.5] * 47 + [2.0],
        }
    )
    first_day, second_day = split_into_local_days(readings, "Europe/Zurich")["m"]
    assert first_day.power_w.tolist() == [2000] + [500] * 23
    assert len(second_day.power_w) == 23
    assert second_day.interval_s == 3600


def test_survey_accepts_str_paths_and_omits_the_long_interval_warning(tmp_path):
    readings_path = tmp_path / "readings.csv"
    labels_path = tmp_path / "labels.csv"
    rows = [f"m,2026-01-01T00:{minute:02}:00Z,500" for minute in range(0, 60, 2)]
    readings_path.write_text("\n".join(["meter_id,timestamp,power_w", *rows, ""]))
    labels_path.write_text("meter_id,heat_pump\nm,yes\n")

    survey = read_survey(str(readings_path), str(labels_path), ReadOptions())

    assert survey.source == "readings.csv"
    assert survey.has_heat_pump.tolist() == [True]
    assert any("60 s" in message for message in read_readings(readings_path, ReadOptions()).diagnostics)
    assert not any("60 s" in message for message in survey.diagnostics)


def test_cross_validation_does_not_leak_test_homes_into_training():
    survey = make_survey(60)
    random_labels = np.random.default_rng(0).permutation(survey.has_heat_pump)
    randomly_labelled_survey = survey._replace(has_heat_pump=random_labels)
    in_sample_probabilities = predict(survey.homes, train(randomly_labelled_survey).flatten_weights())
    assert compute_roc_auc(in_sample_probabilities, random_labels) > 0.9
    assert compute_roc_auc(out_of_fold(randomly_labelled_survey)[0, 0], random_labels) < 0.7
    assert compute_roc_auc(out_of_fold(survey)[0, 0], survey.has_heat_pump) > 0.9


def test_training_is_deterministic_for_a_seed():
    model_id = train(make_survey()).id
    assert train(make_survey()).id == model_id
    assert train(make_survey(), seed=1).id != model_id


def test_training_rejects_fewer_than_five_homes_per_class():
    with pytest.raises(WattsiftError, match="It has 4 and 4"):
        train(make_survey(8))
