import pytest

from wattsift.models.power.metrics import ALL_APPLIANCES, ApplianceScore, CalibrationSample, pool_appliance_metrics


def test_metrics_follow_their_definitions():
    score = ApplianceScore(
        step_count=100,
        duration_days=2,
        true_on_steps=20,
        live_on_steps=10,
        live_true_positives=6,
        true_run_count=3,
        on_event_count=5,
        false_event_count=3,
        detection_delays_s=[30, 90],
        calibration_samples=[
            CalibrationSample("on", confidence=0.9, is_correct=True),
            CalibrationSample("off", confidence=0.9, is_correct=False),
            CalibrationSample("run", confidence=0.7, is_correct=True),
        ],
    )
    expected_metrics = {
        "live F1": 0.4,
        "always-on F1": 1 / 3,
        "event F1": 0.5,
        "median delay (s)": 60,
        "false events a day": 1.5,
        "event calibration error": 0.4,
        "run calibration error": 0.3,
    }
    metrics = score.measures()
    assert {name: metrics[name] for name in expected_metrics} == pytest.approx(expected_metrics)


def test_pooling_averages_f1_over_active_appliances_and_sums_daily_rates():
    first_home = {
        "kettle": ApplianceScore(duration_days=1, true_on_steps=10, live_on_steps=10, live_true_positives=10),
        "microwave": ApplianceScore(duration_days=1, live_on_steps=5, false_event_count=3),
    }
    second_home = {"kettle": ApplianceScore(duration_days=1, true_on_steps=20, false_event_count=2)}

    metrics = pool_appliance_metrics([first_home, second_home])

    assert metrics["kettle"]["live F1"] == 0.5
    assert metrics["microwave"]["live F1"] == 0
    assert metrics[ALL_APPLIANCES]["live F1"] == 0.5
    assert metrics[ALL_APPLIANCES]["false events a day"] == 1 + 3
