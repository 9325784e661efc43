import numpy as np
import pytest

from wattsift.models.waveform.features import FEATURE_COLUMNS, compute_cycle_features
from wattsift.models.waveform.simulation import SimulatedRun, simulate_samples
from wattsift.processors.waveform.recordings import compute_steady_cycle


@pytest.mark.parametrize("rate_hz", [2000, 6400, 9000, 15_360, 30_000, 50_000])
@pytest.mark.parametrize("mains_hz", [49.5, 50, 50.37, 55, 59.5, 60, 60.5, (49.5, 50.5)])
@pytest.mark.parametrize("use_median", [False, True])
def test_steady_cycle_features_match_their_closed_forms(rate_hz, mains_hz, use_median):
    spectrum = {1: 800 - 500j, 2: 40, 3: 200 + 150j, 5: -90j, 7: 35 + 20j}
    voltage, current = simulate_samples([SimulatedRun(spectrum, 0)], 1, rate_hz, mains_hz, noise_a=0)

    cycle = compute_steady_cycle(voltage, current, rate_hz, use_median)
    features = dict(zip(FEATURE_COLUMNS, compute_cycle_features(cycle[None])[0], strict=True))

    apparent_power_va = np.linalg.norm(list(spectrum.values()))
    fundamental_va = abs(spectrum[1])
    angle = np.linspace(0, 2 * np.pi, 10_000)
    harmonics = [abs(power_va) * np.sin(order * angle + np.angle(power_va)) for order, power_va in spectrum.items()]
    expected_features = {
        "v_rms": 230,
        "p_w": apparent_power_va * 800 / fundamental_va,
        "q_var": apparent_power_va * 500 / fundamental_va,
        "i_peak_a": np.sqrt(2) * np.abs(sum(harmonics)).max() / 230,
        "i_rms_a": apparent_power_va / 230,
        **{f"h{order}_peak_a": np.sqrt(2) * abs(spectrum[order]) / 230 for order in (1, 3, 5, 7)},
        "thd": np.sqrt(apparent_power_va**2 / fundamental_va**2 - 1),
    }
    assert features == pytest.approx(expected_features, rel=0.005)
