"""Train a power model, calibrate it through the inference pipeline, and write its bundle."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ..models.power.bundle import PowerBundle, read_bundle, write_bundle
from ..models.power.ground_truth import ActivationRule
from ..models.power.homes import LabelledHome
from ..models.power.model import PowerModel
from ..models.power.training.calibration import MAX_CALIBRATION_ROWS_PER_HOME, calibrate_bundle
from ..models.power.training.default import METHOD_NAME, fit_default_model
from ..models.power.training.paper import RoundingMode, fit_paper_model
from ..models.power.training.rule_selection import select_activation_rules
from ..schemas.errors import WattsiftError, wrap_write_errors
from .evaluation import evaluate_power

DEFAULT_UPDATE_COUNT = 6000


@dataclass(frozen=True)
class Recipe:
    """The options of `train power`."""

    appliances: Mapping[str, ActivationRule | None] | None = None
    """The appliances to train, each with its rule, or with None for its default rule.

    By default, they are the columns that have a standard appliance name, or all columns if none has one.
    """
    step_s: int = 30
    updates: int = DEFAULT_UPDATE_COUNT
    """The number of gradient descent steps."""
    seed: int = 0
    start_from: str | Path | None = None
    """The directory of a bundle whose weights initialise the networks."""
    method: Literal["lstm", "paper"] = "lstm"
    window: int = 6
    """The number of input steps. It applies only to the method `paper`."""
    rounding: RoundingMode = "nearest"
    """How the network's output is rounded to a packed state. It applies only to the method `paper`."""


def train_power(
    homes: list[LabelledHome], out: str | Path, recipe: Recipe, on_update: Callable[[float], None] = lambda _loss: None
) -> None:
    """Train a model on `homes`, and write its bundle to the directory `out`.

    `on_update` is called with the loss of each update. On one machine, `homes` and `recipe` determine the bundle.
    """
    output_directory = Path(out)
    homes = sorted(homes, key=lambda home: home.name)
    initial_bundle = _read_initial_bundle(recipe)
    rules = select_activation_rules(homes, recipe.appliances, initial_bundle)
    with wrap_write_errors("model", output_directory):
        output_directory.mkdir(exist_ok=True)  # An invalid path should fail before training, which takes minutes.

    if recipe.method == METHOD_NAME:
        bundle = fit_default_model(
            homes,
            rules,
            step_s=recipe.step_s,
            update_count=recipe.updates,
            seed=recipe.seed,
            initial_bundle=initial_bundle,
            on_update=on_update,
        )
    else:
        bundle = fit_paper_model(
            homes,
            rules,
            step_s=recipe.step_s,
            update_count=recipe.updates,
            seed=recipe.seed,
            window_size=recipe.window,
            rounding=recipe.rounding,
            on_update=on_update,
        )

    model = PowerModel(bundle)
    scores_by_home = [evaluate_power(home.take_first_rows(MAX_CALIBRATION_ROWS_PER_HOME), model) for home in homes]
    write_bundle(output_directory, calibrate_bundle(bundle, scores_by_home))


def _read_initial_bundle(training_options: Recipe) -> PowerBundle | None:
    """Return the bundle in `training_options.start_from`, or None if that is not set.

    Raise `WattsiftError` unless the bundle and `training_options` both use METHOD_NAME and the same `step_s`.
    """
    if not training_options.start_from:
        return None
    bundle = read_bundle(training_options.start_from)
    manifest = bundle.manifest
    if (
        manifest.method != METHOD_NAME
        or training_options.method != METHOD_NAME
        or manifest.step_s != training_options.step_s
    ):
        raise WattsiftError(
            f"--start-from needs the {METHOD_NAME} method and that model's own --step-s {manifest.step_s}."
        )
    return bundle
