import asyncio
from datetime import datetime
from functools import cache
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
import polars as pl
import pytest

from tests.helpers.factories import (
    read_json_lines,
    run_cli,
)
from tests.helpers.waveform_files import (
    simulate_feature_rows,
)
from tests.helpers.waveform_records import (
    KITCHEN_RUNS,
    get_waveform_model,
)
from wattsift.api.classification import classify_waveforms
from wattsift.models.waveform.bundle import SHIPPED_BUNDLE_DIRECTORY, read_bundle, write_bundle
from wattsift.models.waveform.features import (
    FEATURE_COLUMNS,
)
from wattsift.models.waveform.simulation import (
    SimulatedRun,
    simulate_samples,
)
from wattsift.schemas.classifications import ApplianceClassification
from wattsift.schemas.errors import WattsiftError
from wattsift.streams.settings import Settings

RATE_HZ = 4000
START = "2026-03-04T07:15:30Z"
LOAD_SOURCE_BY_TYPE = {
    "pandas": lambda path: pd.read_csv(path, float_precision="round_trip"),
    "polars": pl.read_csv,
    "str": str,
    "Path": Path,
}


def make_sample_frame(runs, duration_s=8):
    voltage, current = simulate_samples(runs, duration_s, RATE_HZ)
    return pl.DataFrame({"time": np.arange(len(voltage)) / RATE_HZ, "voltage": voltage, "current": current})


def make_feature_frame():
    features = pl.DataFrame(simulate_feature_rows(["laptop", "vacuum"]), list(FEATURE_COLUMNS), orient="row")
    return features.with_columns(record_id=pl.Series([17, 18]))


@cache
def run_classify_command(path, *flags):
    """Run `wattsift classify` on `path` with `flags`. Return the records, with parsed timestamps, and stdout."""
    stdout = run_cli("classify", path, "--out", path.parent / "out.jsonl", *flags)
    records = read_json_lines(path.parent, "out.jsonl")
    for record in records:
        for field in record.keys() & {"timestamp", "detected_at"}:
            record[field] = datetime.fromisoformat(record[field])
    return records, stdout


def get_non_null_fields(result):
    return [
        {field: value for field, value in row.items() if value is not None}
        for row in result.classifications.iter_rows(named=True)
    ]


def write_modified_model(directory):
    """Write the shipped bundle to `directory`, with `method` changed so that the id differs. Return the new id."""
    shipped_bundle = read_bundle(SHIPPED_BUNDLE_DIRECTORY)
    bundle = shipped_bundle._replace(manifest=msgspec.structs.replace(shipped_bundle.manifest, method=directory.name))
    write_bundle(directory, bundle)
    return bundle.id


@pytest.fixture(scope="module")
def kitchen_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("kitchen") / "kitchen.csv"
    make_sample_frame(KITCHEN_RUNS).write_csv(path)
    return path


@pytest.fixture(scope="module")
def feature_table_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("features") / "loads.csv"
    make_feature_frame().write_csv(path)
    return path


@pytest.mark.parametrize("source_type", LOAD_SOURCE_BY_TYPE)
@pytest.mark.parametrize(
    ("flags", "keywords", "expected_states"),
    [
        pytest.param([], {}, ["on", "on", "off"], id="defaults"),
        pytest.param(["--steady"], {"steady": True}, ["steady"], id="steady"),
        pytest.param(["--set", "min_change_va=100"], {"min_change_va": 100}, ["on", "off"], id="setting"),
        pytest.param(
            ["--start", START, "--rate", 4400], {"start": START, "rate": 4400}, ["on", "on", "off"], id="time"
        ),
    ],
)
def test_sample_classifications_equal_the_command_output(kitchen_path, source_type, flags, keywords, expected_states):
    expected_records, stdout = run_classify_command(kitchen_path, "--meter-id", "m", *flags)
    result = classify_waveforms(LOAD_SOURCE_BY_TYPE[source_type](kitchen_path), meter_id="m", **keywords)
    assert result.classifications["state"].to_list() == expected_states
    assert get_non_null_fields(result) == expected_records
    assert result.diagnostics
    assert stdout.splitlines()[:-2] == result.diagnostics


@pytest.mark.parametrize("source_type", LOAD_SOURCE_BY_TYPE)
def test_feature_table_classifications_equal_the_command_output(feature_table_path, source_type):
    expected_records, _ = run_classify_command(feature_table_path)
    if source_type in ("pandas", "polars"):
        # A DataFrame has no header line, so DataFrame rows are numbered from 1, as in a Parquet file.
        expected_records = [record | {"line": record["line"] - 1} for record in expected_records]
    result = classify_waveforms(LOAD_SOURCE_BY_TYPE[source_type](feature_table_path))
    assert result.classifications["appliance"].to_list() == ["laptop", "vacuum"]
    assert get_non_null_fields(result) == expected_records


@pytest.mark.parametrize("source_type", LOAD_SOURCE_BY_TYPE)
def test_classify_waveforms_runs_inside_a_running_event_loop(kitchen_path, source_type):
    async def classify_in_event_loop():
        return classify_waveforms(LOAD_SOURCE_BY_TYPE[source_type](kitchen_path), meter_id="m")

    expected_records, _ = run_classify_command(kitchen_path, "--meter-id", "m")
    assert get_non_null_fields(asyncio.run(classify_in_event_loop())) == expected_records


def test_every_kind_of_result_has_the_same_schema(kitchen_path):
    empty_table = classify_waveforms(make_sample_frame([], 1)).classifications
    assert empty_table.is_empty()
    assert empty_table.columns == [*ApplianceClassification.__struct_fields__, "p_w", "q_var", "record_id", "line"]
    assert empty_table.schema["timestamp"] == pl.Datetime("ms", "UTC")
    assert empty_table.schema["probabilities"] == pl.Struct(dict.fromkeys(get_waveform_model().classes, pl.Float64))
    assert classify_waveforms(kitchen_path).classifications.schema == empty_table.schema
    assert classify_waveforms(kitchen_path, steady=True).classifications.schema == empty_table.schema
    assert classify_waveforms(make_feature_frame()).classifications.schema == empty_table.schema


def test_the_exports_keyword_accepts_negative_power():
    samples = make_sample_frame([*KITCHEN_RUNS, SimulatedRun({1: -900}, 0)])
    assert any("reversed_polarity" in message for message in classify_waveforms(samples).diagnostics)
    result = classify_waveforms(samples, exports=True)
    assert not any("reversed_polarity" in message for message in result.diagnostics)
    assert result.classifications["appliance"].to_list() == ["microwave", "laptop", "microwave"]


def test_the_model_keyword_overrides_the_setting_and_the_environment_is_ignored(tmp_path, monkeypatch):
    def get_model_id(**keywords):
        return classify_waveforms(make_feature_frame(), **keywords).classifications["model"][0]

    setting_model_id = write_modified_model(tmp_path / "setting")
    keyword_model_id = write_modified_model(tmp_path / "keyword")
    settings = Settings(waveform_model=tmp_path / "setting")
    monkeypatch.setenv("WATTSIFT_WAVEFORM_MODEL", str(tmp_path / "keyword"))
    assert get_model_id() == get_waveform_model().id
    assert get_model_id(settings=settings) == setting_model_id
    assert get_model_id(waveform_model=str(tmp_path / "setting")) == setting_model_id
    assert get_model_id(settings=settings, model=str(tmp_path / "keyword")) == keyword_model_id


@pytest.mark.parametrize(
    ("keywords", "expected_message"),
    [
        ({"start": "yesterday"}, "ISO 8601"),
        ({"start": "2026-03-04T07:15:30"}, "needs a zone"),
        ({"rate": 100}, "2000 to 50000 Hz"),
        ({"min_change_va": 0}, "min_change_va"),
        ({"no_such_setting": 1}, "no_such_setting"),
    ],
)
def test_invalid_arguments_are_rejected(kitchen_path, keywords, expected_message):
    with pytest.raises(WattsiftError, match=expected_message):
        classify_waveforms(kitchen_path, **keywords)


def test_the_error_for_an_unrecognized_dataframe_lists_its_columns():
    with pytest.raises(WattsiftError, match=r"The DataFrame has the columns a, b\. It needs `current` and `voltage`"):
        classify_waveforms(pl.DataFrame({"a": [1.0, 2.0], "b": [3.0, 4.0]}))
