"""Evaluate a power model on submetered homes, through the inference pipeline that production uses."""

from ..api.power_inference import predict_appliances
from ..models.power.homes import LabelledHome
from ..models.power.metrics import ApplianceScore, SettledPredictions, resample_home, score_predictions
from ..models.power.model import PowerModel


def evaluate_power(home: LabelledHome, model: PowerModel, step_s: int | None = None) -> dict[str, ApplianceScore]:
    """Return the score of each appliance of `model` that `home` labels, by appliance name.

    `home` is first resampled by the mean to `step_s`, which defaults to the model's step. Steps without a prediction
    count as predicted off.
    """
    resampled_home = resample_home(home, step_s or model.manifest.step_s, model.appliance_names)
    predictions = predict_appliances(model, resampled_home.time_ms, resampled_home.aggregate_w)
    settled_predictions = SettledPredictions(
        predictions.settled.start_ms, predictions.settled.is_on, predictions.settled.power_w
    )
    return score_predictions(resampled_home, model.manifest, predictions.events, predictions.runs, settled_predictions)
