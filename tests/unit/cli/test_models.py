import numpy as np
import polars as pl

from tests.helpers.factories import (
    get_state_changes,
    make_kettle_readings,
    read_json_lines,
    run_cli,
    simulate_labelled_home,
    write_readings_csv,
)
from wattsift.reports.disaggregation import disaggregate


def write_home_with_well_pump(path, seed):
    """Write to `path` a three-day home whose only label is a well pump that runs for 10 minutes every three hours."""
    home = simulate_labelled_home(seed)
    pump_w = np.tile(np.repeat([0, 4400], [1700, 100]), 24)
    columns = {"timestamp": home.time_ms, "Aggregate (W)": home.aggregate_w + pump_w, "Well pump (kW)": pump_w / 1000}
    pl.DataFrame(columns).write_csv(path, separator=";")
    return path


def test_commands_fine_tune_the_shipped_model_on_a_custom_appliance(tmp_path):
    train_path = write_home_with_well_pump(tmp_path / "0.csv", seed=0)
    test_path = write_home_with_well_pump(tmp_path / "1.csv", seed=1)
    plot_path = tmp_path / "delay.png"
    options = ["--start-from", "shipped", "--appliance", "Well pump", "--appliance", "kettle", "--updates", 150]

    run_cli("train", "power", train_path, "--out", tmp_path, *options)
    output = run_cli("evaluate", "power", test_path, "--model", tmp_path, "--plot", plot_path, "--out", tmp_path)

    settled_f1_row = next(line for line in output.splitlines() if "settled F1" in line)
    assert float(settled_f1_row.split("|")[2]) > 0.8
    assert plot_path.read_bytes().startswith(b"\x89PNG")
    assert "settled F1" in (tmp_path / "report.html").read_text()

    # No home labels the kettle, so the kettle is learnt only from the shipped weights and the simulator.
    readings_path = write_readings_csv(tmp_path / "in.csv", make_kettle_readings())
    disaggregate(readings_path, tmp_path, model=tmp_path)
    assert get_state_changes(read_json_lines(tmp_path)) == [("on", 1200), ("off", 1380)]
