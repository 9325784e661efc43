"""The regressors of the structural model. Each coefficient has a prior, which regularises fits on short histories."""

from typing import NamedTuple

import numpy as np

from .calendar import MonthlyDayCounts, count_days_by_month
from .covariates import compute_expected_weather, compute_log_gdp_trend, compute_monthly_normals, impute_log_gdp
from .series import CDD_INDEX, GDP_INDEX, HDD_INDEX, TEMPERATURE_INDEX, WEATHER_COLUMNS, FloatArray, ForecastInput

_COMFORT_TEMPERATURE_C = 18
_SATURDAY_WEIGHT = 0.6
"""The effect of a Saturday relative to that of a Sunday."""

# The priors are effects on log sales per day.
# Weather, per degree: cooling, heating, and temperature above comfort. The same three follow for the previous month,
# because billing lags consumption.
_WEATHER_PRIOR_MEAN = np.array([0.012, 0.006, 0, 0, 0, 0])
_WEATHER_PRIOR_STD = np.array([0.02, 0.02, 0.012, 0.015, 0.015, 0.012])
# Calendar, per fraction of the month: weekends, holidays on weekdays, long holidays, and a leap day. The same four
# follow for the previous month.
_CALENDAR_PRIOR_MEAN = np.array([-0.1, -0.1, 0, 0, 0, 0, 0, 0])
_CALENDAR_PRIOR_STD = np.repeat([0.15, 0.04], 4)
# GDP: the elasticity of sales.
_GDP_PRIOR_MEAN = np.array([0.6])
_GDP_PRIOR_STD = np.array([0.3])


class RegressionEffect(NamedTuple):
    """A group of n regressors, with an independent normal prior on each coefficient."""

    design_matrix: FloatArray
    """The regressors' values, with shape (months, n)."""
    prior_mean: FloatArray
    prior_std: FloatArray

    @property
    def prior_contribution(self) -> FloatArray:
        """The effect on each month's log sales if the coefficients equal their prior mean."""
        return self.design_matrix @ self.prior_mean


class StructuralRegressors:
    """The calendar, GDP and weather effects of one forecast. Every array covers the history and then the horizon."""

    def __init__(self, forecast_input: ForecastInput) -> None:
        history = forecast_input.history
        self.history_length = len(history.sales_mwh)
        self.months = np.arange(history.first_month, forecast_input.origin + forecast_input.horizon)
        self.covariates = np.concatenate([history.covariates, forecast_input.future_covariates])
        # The counts start one month early, for the lagged calendar regressors.
        day_counts = count_days_by_month(
            forecast_input.country, history.first_month - 1, history.first_month + len(self.months)
        )
        self.days_per_month = day_counts.days[1:]
        self.calendar_effect = self._build_calendar_effect(day_counts)

        self._expected_weather = compute_expected_weather(
            self.covariates, self.months, self.history_length, self.days_per_month
        )
        self.weather_normals = self._compute_normals(self._compute_weather_features(self.covariates))
        weather_anomalies = self.compute_weather_anomalies(self.covariates)
        self.weather_effect = RegressionEffect(weather_anomalies, _WEATHER_PRIOR_MEAN, _WEATHER_PRIOR_STD)

        self.gdp_effect = self._build_gdp_effect(forecast_input.is_ex_post)
        self.effects = (self.calendar_effect, self.gdp_effect, self.weather_effect)

    def compute_coefficients(self, z_scores: FloatArray) -> list[FloatArray]:
        """Return the coefficients of each of `effects`, from the concatenated `z_scores` relative to the prior."""
        split_indices = np.cumsum([len(effect.prior_mean) for effect in self.effects[:-1]])
        return [
            effect.prior_mean + effect.prior_std * effect_z_scores
            for effect, effect_z_scores in zip(self.effects, np.split(z_scores, split_indices), strict=True)
        ]

    def compute_weather_anomalies(self, covariates: FloatArray) -> FloatArray:
        """Return the weather features of `covariates` minus their normals. Expected weather replaces missing values."""
        weather = covariates[:, WEATHER_COLUMNS]
        imputed_weather = np.where(np.isnan(weather), self._expected_weather, weather)
        return np.nan_to_num(self._compute_weather_features(imputed_weather) - self.weather_normals)

    def _compute_normals(self, features: FloatArray) -> FloatArray:
        return np.nan_to_num(compute_monthly_normals(features, self.months, self.history_length))

    def _build_calendar_effect(self, day_counts: MonthlyDayCounts) -> RegressionEffect:
        weekend_days = day_counts.sundays + _SATURDAY_WEIGHT * day_counts.saturdays
        has_leap_day = day_counts.days == 29
        counts_by_day_type = np.column_stack(
            [weekend_days, day_counts.weekday_holidays, day_counts.long_holidays, has_leap_day]
        )
        fractions = counts_by_day_type / day_counts.days[:, None]
        features = np.column_stack([fractions[1:], fractions[:-1]])
        return RegressionEffect(features - self._compute_normals(features), _CALENDAR_PRIOR_MEAN, _CALENDAR_PRIOR_STD)

    def _build_gdp_effect(self, is_ex_post: bool) -> RegressionEffect:
        """Return the effect of detrended log GDP, or zeros unless `is_ex_post`. GDP and sales trends are collinear."""
        gdp = self.covariates[:, GDP_INDEX]
        trend = compute_log_gdp_trend(gdp, self.history_length) if is_ex_post else None
        gdp_deviation = np.zeros(len(self.months)) if trend is None else impute_log_gdp(gdp, trend) - trend
        return RegressionEffect(gdp_deviation[:, None], _GDP_PRIOR_MEAN, _GDP_PRIOR_STD)

    def _compute_weather_features(self, weather: FloatArray) -> FloatArray:
        """Return cooling, heating and excess degrees per day for each month of `weather`, at lags 0 and 1."""
        above_comfort_c = weather[:, TEMPERATURE_INDEX] - _COMFORT_TEMPERATURE_C
        # A softplus replaces max(x, 0), because daily temperatures vary around the monthly mean.
        excess_c = 2 * np.log1p(np.exp(above_comfort_c / 2))
        cooling_c = self._get_degrees_per_day(weather, CDD_INDEX, fallback=excess_c)
        heating_c = self._get_degrees_per_day(weather, HDD_INDEX, fallback=excess_c - above_comfort_c)
        current_features = np.column_stack([cooling_c, heating_c, excess_c])
        lagged_features = np.concatenate([np.full((1, 3), np.nan), current_features[:-1]])
        return np.column_stack([current_features, lagged_features])

    def _get_degrees_per_day(self, weather: FloatArray, column_index: int, fallback: FloatArray) -> FloatArray:
        """Return the degree days in `column_index` of `weather` per day, or `fallback` if the history has none."""
        if np.isnan(self.covariates[: self.history_length, column_index]).all():
            return fallback
        return weather[:, column_index] / self.days_per_month
