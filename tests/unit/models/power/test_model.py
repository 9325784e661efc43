import subprocess
import sys

from wattsift.models.power.metrics import ALL_APPLIANCES, pool_appliance_metrics
from wattsift.models.power.model import PowerModel
from wattsift.readers.homes import read_home
from wattsift.reports.evaluation import evaluate_power


def test_shipped_model_reaches_its_published_accuracy_on_a_real_test_home(data_directory):
    model = PowerModel()
    assert "ukdale/house_2" not in model.manifest.trained_on
    home = read_home(data_directory / "households/ukdale/house_2.parquet", 172_800)

    metrics_by_appliance = pool_appliance_metrics([evaluate_power(home, model)])

    assert list(metrics_by_appliance) == ["kettle", "microwave", "dishwasher", "washing_machine", ALL_APPLIANCES]
    # docs/accuracy.md publishes 0.744, 0.872 and 5.2 W. The tolerances cover only rounding differences between CPUs.
    metrics = metrics_by_appliance[ALL_APPLIANCES]
    assert metrics["live F1"] >= 0.740
    assert metrics["settled F1"] >= 0.868
    assert metrics["MAE (W)"] <= 5.3


def test_loading_the_model_in_the_worker_does_not_import_torch():
    script = """
import sys
from wattsift.streams import settings, worker
from wattsift.streams.runtime import agent_specs

agent_specs.POWER_AGENT.load_processor_factory(settings.Settings())
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
