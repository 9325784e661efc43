"""Snapshot, restore and expire a partition's homes, weather and regional totals, which survive a change of model."""

from collections.abc import Iterable

from ...schemas.alerts import Alert
from ...schemas.times import DAY_MS
from ..alerts.evaluator import AlertTimes, find_open_alerts
from ..core.expiry import find_idle_ids
from ..core.processor import Snapshot, SnapshotTarget
from ..core.state_table import unpack_rows
from ..energy.rollup import RegionRollup
from .home_engine import HomeEngine
from .home_state import HomeRows, HomeStateHeader, find_common_indices, migrate_home_rows, select_rows_by_prefix
from .state_keys import HOME_KEY_PREFIX, INTERVAL_KEY_PREFIX, ROLLUP_KEY_PREFIX, WEATHER_KEY_PREFIX

_RETENTION_MS = 93 * DAY_MS
"""Idle rows are kept this long, so that a meter which reconnects and resends its last days is not counted twice."""


class HomeStateStore:
    """Snapshots, restores and expires the state tables of `home_engine` and `rollup`."""

    def __init__(self, home_engine: HomeEngine, rollup: RegionRollup) -> None:
        self.home_engine = home_engine
        self.rollup = rollup
        self._fixed_layout_tables = {
            INTERVAL_KEY_PREFIX: home_engine.interval_table,
            ROLLUP_KEY_PREFIX: rollup.table,
            WEATHER_KEY_PREFIX: home_engine.weather.table,
        }
        """The tables whose dtype does not depend on the model, the rules or the settings, by key prefix."""

    @property
    def header(self) -> HomeStateHeader:
        return HomeStateHeader(self.home_engine.layout, self.home_engine.alert_evaluator.fleet_states.tobytes())

    def expire_idle_rows(self, now_ms: int) -> tuple[list[str], bool]:
        """Remove the regional totals and the weather rows that have been idle for _RETENTION_MS at `now_ms`.

        Return the ids of the idle homes, which the caller must flush and remove, and whether any row was removed.
        """
        has_removed_rows = False
        for table in (self.rollup.table, self.home_engine.weather.table):
            for row_id in find_idle_ids(table, now_ms, _RETENTION_MS):
                table.remove_row(row_id)
                has_removed_rows = True
        return find_idle_ids(self.home_engine.table, now_ms, _RETENTION_MS), has_removed_rows

    def extend_snapshot(self, snapshot: Snapshot, target: SnapshotTarget, full: bool) -> Snapshot:
        """Add this store's rows to `snapshot`: all of them if `full`, or else those that changed for `target`."""
        removed_keys = set(snapshot.removed_keys)
        for prefix, table in {HOME_KEY_PREFIX: self.home_engine.table, **self._fixed_layout_tables}.items():
            table_snapshot = table.snapshot(b"", target, full, prefix)
            snapshot.entries.update(table_snapshot.entries)
            removed_keys.update(table_snapshot.removed_keys)
        return snapshot._replace(removed_keys=frozenset(removed_keys))

    def restore(self, snapshot: Snapshot, header: HomeStateHeader) -> None:
        """Load `snapshot` into the empty tables, migrating the homes' rows if `header` has a different layout."""
        engine = self.home_engine
        for prefix, table in self._fixed_layout_tables.items():
            table.restore(select_rows_by_prefix(prefix, snapshot))
        self.rollup.unpublished_ids.update(self.rollup.table.row_by_id)

        old_indices, new_indices = find_common_indices(header.layout.rules, engine.layout.rules)
        engine.alert_evaluator.fleet_states[new_indices] = header.fleet_states[old_indices]

        if header.layout == engine.layout:
            engine.table.restore(select_rows_by_prefix(HOME_KEY_PREFIX, snapshot))
        else:
            meter_ids, old_rows = _unpack_home_rows(snapshot, header)
            engine.table.get_or_create_rows(meter_ids)
            migrate_home_rows(old_rows, header.layout, engine.table.rows[: len(meter_ids)], engine.layout)

    def reconcile_alerts(
        self, previous_state: tuple[Snapshot, HomeStateHeader] | None, published_alerts: Iterable[Alert]
    ) -> list[Alert]:
        """Restore the open alerts of `previous_state` and `published_alerts`.

        Return a `cleared` record for each open alert whose rule no longer exists.
        """
        snapshot_alerts: AlertTimes = {}
        if previous_state:
            snapshot, header = previous_state
            meter_ids, rows = _unpack_home_rows(snapshot, header)
            snapshot_alerts = find_open_alerts(header.layout.rules, meter_ids, rows, header.fleet_states)
        return self.home_engine.alert_evaluator.reconcile_alerts(snapshot_alerts, published_alerts)


def _unpack_home_rows(snapshot: Snapshot, header: HomeStateHeader) -> tuple[list[str], HomeRows]:
    """Return the meter ids and the rows of the homes in `snapshot`, in the layout of `header`."""
    packed_rows = select_rows_by_prefix(HOME_KEY_PREFIX, snapshot)
    rows = unpack_rows(list(packed_rows.values()), header.layout.build_row_dtype())
    return [key.decode() for key in packed_rows], rows
