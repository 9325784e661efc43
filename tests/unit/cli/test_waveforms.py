import pytest

from tests.helpers.factories import read_json_lines, run_cli
from tests.helpers.waveform_files import get_state_changes, write_plaid_directory, write_switch_on_csv
from wattsift.models.waveform.model import WaveformModel
from wattsift.reports.classification import classify


def test_classify_writes_the_switching_event_of_a_plaid_record(tmp_path):
    path = write_switch_on_csv(tmp_path / "7.csv", "vacuum")
    assert "1 vacuum" in run_cli("classify", path, "--out", tmp_path / "out.jsonl")
    (record,) = read_json_lines(tmp_path, "out.jsonl")
    assert (record["meter_id"], record["appliance"], record["state"]) == ("7", "vacuum", "on")
    assert record["confidence"] > 0.5


def test_a_model_of_the_paper_method_is_trained_evaluated_and_used(tmp_path, tmp_path_factory):
    plaid_directory = write_plaid_directory(tmp_path_factory.mktemp("plaid"), "2014")
    model_directory = tmp_path / "model"

    run_cli("train", "waveform", plaid_directory, "--method", "paper", "--epochs", 60, "--out", model_directory)
    model = WaveformModel(model_directory)
    lstm_member, cnn_member = model.manifest.members
    assert [lstm_member.weights[label] + cnn_member.weights[label] for label in model.classes] == pytest.approx(
        [1, 1, 1]
    )

    stdout = run_cli("evaluate", "waveform", plaid_directory, "--model", model_directory, "--out", tmp_path)
    for output_name in ("lstm", "cnn", "fused"):
        assert f"| {output_name:<20} | 100.0 " in stdout
    assert (tmp_path / "v-i.png").stat().st_size > 10_000
    assert "The model was trained on" in (tmp_path / "report.html").read_text()

    path = write_switch_on_csv(tmp_path / "new.csv", "microwave")
    assert get_state_changes(classify(path, model=model_directory)) == [("microwave", "on", 0.5)]
