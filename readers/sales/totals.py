"""Detect the totals and subtotals among a table's series, to prevent double counting with their components."""

from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...models.sales.series import FloatArray
from .label_tokens import is_grand_total, is_total_label

SeriesKey = tuple[str, ...]
"""The labels of a series, with one for each key of the table."""
KeyedSeries = tuple[SeriesKey, FloatArray]
"""The labels of a series, and the sales in MWh by month."""

_MAX_SUBTOTAL_COMPONENTS = 500
# The relative difference allowed between a total and its components' sum depends on rounding, within these limits.
_MIN_RELATIVE_TOLERANCE = 1e-3
_MAX_RELATIVE_TOLERANCE = 0.02
_MIN_MATCHING_FRACTION = 0.8
_MIN_MONTHS_FOR_APPROXIMATE_MATCH = 6
_MIN_TOTAL_TO_ROUNDING_RATIO = 50
_ROUNDING_STEPS = 10.0 ** np.arange(-2, 4)
_DEFAULT_ROUNDING_STEP = 0.001
_ROUNDING_SAMPLE_SIZE = 50
_MAX_MISSING_FRACTION = 0.01
"""The maximum fraction of the sales that missing components may represent in a valid monthly sum."""
_RECENT_MONTH_COUNT = 4
"""A component with a value in the last _RECENT_MONTH_COUNT months is treated as delayed, and not as discontinued."""


class SeriesGroup(NamedTuple):
    """The series that differ in only one key, in the order of the file."""

    labels: list[str]
    sales_mwh: FloatArray
    """The sales, with shape (labels, months) and NaN for missing values."""
    total_flags: list[bool]
    """For each of `labels`, whether the series is a total or a subtotal."""

    def get_grand_total(self) -> FloatArray:
        """Return the series that is labelled as the grand total, or all NaN unless there is exactly one."""
        row_indices = [row_index for row_index, label in enumerate(self.labels) if is_grand_total(label)]
        return self.sales_mwh[row_indices[0]] if len(row_indices) == 1 else np.full(self.sales_mwh.shape[1], np.nan)

    def get_components(self) -> FloatArray:
        return self.sales_mwh[~np.array(self.total_flags)]

    def has_total_mismatch(self) -> bool:
        """Return whether the grand total differs from the components' sum in any month, by more than rounding."""
        grand_total = self.get_grand_total()
        components = self.get_components()
        tolerance = _MIN_RELATIVE_TOLERANCE * np.abs(grand_total) + _compute_max_rounding_error(components)
        return bool((np.abs(_sum_components(components) - grand_total) > tolerance).any())

    def compute_total(self) -> FloatArray:
        """Return each month's grand total, or else the sum of the components, or else a total that matches that sum."""
        total_mwh = self.get_grand_total()
        if not np.isnan(total_mwh).any():
            return total_mwh
        components = self.get_components()
        component_sums = np.where(_find_incomplete_months(components), np.nan, _sum_components(components))
        stated_totals = self.sales_mwh[np.array(self.total_flags)]
        if np.isnan(components).all():
            fallback_totals = [np.fmax.reduce(stated_totals, initial=np.nan)]
        else:
            fallback_totals = [
                stated_total
                for stated_total in stated_totals
                if _matches_total(component_sums, np.where(np.isnan(component_sums), np.nan, stated_total), components)
            ]
        for fallback_total in (component_sums, *fallback_totals):
            total_mwh = np.where(np.isnan(total_mwh), fallback_total, total_mwh)
        return total_mwh


def group_series(series: list[KeyedSeries], key_index: int) -> dict[SeriesKey, SeriesGroup]:
    """Group `series` by all keys except the one at `key_index`, and flag the totals in each group.

    A label is a total if `is_total_label` accepts it, or if the series is a sum of others in at least half the groups.
    """
    members_by_group: dict[SeriesKey, list[tuple[str, FloatArray]]] = defaultdict(list)
    for key, sales_mwh in series:
        members_by_group[key[:key_index] + key[key_index + 1 :]].append((key[key_index], sales_mwh))
    is_named_total = {label: is_total_label(label) for label in {key[key_index] for key, _ in series}}

    groups = {}
    votes_by_label = Counter[str]()
    for group_key, members in members_by_group.items():
        labels = [label for label, _ in members]
        group = SeriesGroup(
            labels=labels,
            sales_mwh=np.array([sales_mwh for _, sales_mwh in members]),
            total_flags=[is_named_total[label] for label in labels],
        )
        groups[group_key] = group
        if len(labels) > 2:
            has_matching_total = not np.isnan(group.get_grand_total()).all() and not group.has_total_mismatch()
            total_row_indices = set() if has_matching_total else _find_unlabelled_totals(group)
            votes_by_label.update(
                {label: 1 if row_index in total_row_indices else -1 for row_index, label in enumerate(labels)}
            )
    for group in groups.values():
        group.total_flags[:] = [
            is_named_total[label] or (label in votes_by_label and votes_by_label[label] >= 0) for label in group.labels
        ]
    return groups


def _sum_components(components: FloatArray) -> FloatArray:
    """Sum `components` by month, ignoring NaN. A month without any value is NaN."""
    return np.where(np.isnan(components).all(axis=0), np.nan, np.nansum(components, axis=0))


def _find_incomplete_months(components: FloatArray) -> NDArray[np.bool_]:
    """Return a mask of the months in which active `components` of over _MAX_MISSING_FRACTION of the sales are NaN."""
    is_present = ~np.isnan(components)
    mean_magnitudes = np.nansum(np.abs(components), axis=1) / np.maximum(is_present.sum(axis=1), 1)
    has_started = np.maximum.accumulate(is_present, axis=1)
    has_later_value = np.maximum.accumulate(is_present[:, ::-1], axis=1)[:, ::-1]
    recent_month_indices = np.flatnonzero(is_present.any(axis=0))[-_RECENT_MONTH_COUNT:]
    has_recent_value = is_present[:, recent_month_indices].any(axis=1, keepdims=True)
    is_missing = ~is_present & has_started & (has_later_value | has_recent_value)
    return mean_magnitudes @ is_missing > _MAX_MISSING_FRACTION * mean_magnitudes.sum()


def _infer_rounding_step(components: FloatArray) -> float:
    """Return the largest of _ROUNDING_STEPS that divides a sample of the values of `components`."""
    quotients = components[np.isfinite(components)][:_ROUNDING_SAMPLE_SIZE, None] / _ROUNDING_STEPS
    is_divisor = np.abs(quotients - quotients.round()).sum(axis=0) < 1e-4
    return float(_ROUNDING_STEPS[is_divisor].max(initial=_DEFAULT_ROUNDING_STEP))


def _compute_max_rounding_error(components: FloatArray) -> float:
    """Return the largest difference that rounding can cause between the sum of `components` and their total."""
    return _infer_rounding_step(components) * (len(components) + 1) / 2


def _matches_total(component_sums: FloatArray, total_mwh: FloatArray, components: FloatArray) -> bool:
    """Return whether `total_mwh` equals `component_sums`, within the rounding of `components`, where non-zero."""
    is_compared = np.nan_to_num(total_mwh) != 0
    errors_mwh = np.abs(component_sums - total_mwh)
    rounding_error = _compute_max_rounding_error(components)
    if is_compared.sum() < _MIN_MONTHS_FOR_APPROXIMATE_MATCH:
        # A few months could match approximately by chance, so all of them must match precisely.
        is_within_rounding = (errors_mwh <= rounding_error) & (
            np.abs(total_mwh) > _MIN_TOTAL_TO_ROUNDING_RATIO * rounding_error
        )
        if is_compared.any() and is_within_rounding[is_compared].all():
            return True
        return bool(is_compared.sum() > 2 and errors_mwh[is_compared].max() < 1e-6)
    tolerance = np.clip(
        rounding_error, _MIN_RELATIVE_TOLERANCE * np.abs(total_mwh), _MAX_RELATIVE_TOLERANCE * np.abs(total_mwh)
    )
    return bool((errors_mwh <= tolerance)[is_compared].mean() >= _MIN_MATCHING_FRACTION)


def _find_unlabelled_totals(group: SeriesGroup) -> set[int]:
    """Return the indices of the rows of `group` that are the sum of all other components, or of adjacent components.

    Rows are tested in ascending order of magnitude, so that a subtotal is excluded before the parent total is tested.
    """
    sales_mwh = np.nan_to_num(group.sales_mwh)
    is_component = ~np.array(group.total_flags)
    magnitudes = np.abs(sales_mwh).sum(axis=1)
    all_indices = np.arange(len(magnitudes))
    max_magnitude = magnitudes[is_component].max(initial=0)
    total_indices = set()
    for row_index in np.argsort(magnitudes).tolist():
        if not is_component[row_index] or not sales_mwh[row_index].any():
            continue
        is_component[row_index] = False
        indices_above = all_indices[row_index::-1][1 : _MAX_SUBTOTAL_COMPONENTS + 1]
        indices_below = all_indices[row_index:][1 : _MAX_SUBTOTAL_COMPONENTS + 1]
        candidate_index_lists = [
            *_find_candidate_prefixes(
                sales_mwh, magnitudes, row_index, indices_above[is_component[indices_above]], min_length=2
            ),
            *_find_candidate_prefixes(
                sales_mwh, magnitudes, row_index, indices_below[is_component[indices_below]], min_length=2
            ),
        ]
        if magnitudes[row_index] == max_magnitude:
            other_indices = all_indices[is_component]
            candidate_index_lists += _find_candidate_prefixes(
                sales_mwh, magnitudes, row_index, other_indices, max(len(other_indices), 2)
            )
        if any(
            np.count_nonzero(magnitudes[component_indices]) > 1
            and magnitudes[component_indices].max() < magnitudes[row_index]
            and _matches_total(
                sales_mwh[component_indices].sum(axis=0), group.sales_mwh[row_index], sales_mwh[component_indices]
            )
            for component_indices in candidate_index_lists
        ):
            total_indices.add(row_index)
        else:
            is_component[row_index] = True
    return total_indices


def _find_candidate_prefixes(
    sales_mwh: FloatArray, magnitudes: FloatArray, total_index: int, row_indices: NDArray[np.intp], min_length: int
) -> list[NDArray[np.intp]]:
    """Return the prefixes of `row_indices`, of at least `min_length`, whose sum approximates the row at `total_index`.

    Only three months are compared, as a cheap filter before `_matches_total` compares all months.
    """
    if len(row_indices) < min_length or magnitudes[row_indices[:min_length]].max() >= magnitudes[total_index]:
        return []
    non_zero_month_indices = np.flatnonzero(sales_mwh[total_index])
    sample_month_indices = non_zero_month_indices[[0, len(non_zero_month_indices) // 2, -1]]
    total_mwh = sales_mwh[total_index, sample_month_indices]
    prefix_sums = sales_mwh[row_indices[:, None], sample_month_indices].cumsum(axis=0)
    is_near = (np.abs(prefix_sums - total_mwh) <= _MAX_RELATIVE_TOLERANCE * np.abs(total_mwh)).any(axis=1)
    return [row_indices[:length] for length in np.flatnonzero(is_near) + 1 if length >= min_length]
