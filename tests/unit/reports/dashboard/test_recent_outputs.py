import msgspec

from tests.helpers.dashboard_records import make_forecast
from tests.helpers.factories import make_batch
from wattsift.reports.dashboard import recent_outputs
from wattsift.reports.dashboard.recent_outputs import RecentOutputCache
from wattsift.schemas.topics import Topic
from wattsift.streams.settings import Settings


def encode_batch(records):
    return make_batch([(None, msgspec.json.encode(record)) for record in records])


def test_sales_history_of_a_forecast_is_not_evicted_by_updates_of_other_regions(monkeypatch):
    monkeypatch.setattr(recent_outputs, "_MAX_FORECASTS", 1)
    monthly_sales = [{"region": region, "month": "2023-12", "sales_mwh": 48} for region in ("north", "south")]
    cache = RecentOutputCache(Settings())
    cache.add_batch(Topic.SALES_FORECASTS, 0, encode_batch([make_forecast("north", "2024-01", revision=1)]))
    cache.add_batch(Topic.MONTHLY_FEATURES, 0, encode_batch(monthly_sales))
    assert cache.get_forecast("north")["history"] == {"months": ["2023-12"], "values": [48]}
