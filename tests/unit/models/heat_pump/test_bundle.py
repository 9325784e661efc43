import json

import pytest

from wattsift.models.heat_pump.bundle import SHIPPED_BUNDLE_DIRECTORY, write_bundle
from wattsift.models.heat_pump.model import HeatPumpModel
from wattsift.schemas.errors import WattsiftError


@pytest.mark.parametrize(
    ("corrupt_manifest", "expected_message"),
    [
        (lambda manifest: manifest["networks"].pop(), "networks of one size"),
        (lambda manifest: manifest["networks"][0]["gains"].pop(), "networks of one size"),
        (lambda manifest: manifest["networks"][0]["centres"][0].pop(), "not a model bundle for heat pumps"),
    ],
)
def test_invalid_manifest_is_rejected(tmp_path, corrupt_manifest, expected_message):
    manifest = json.loads((SHIPPED_BUNDLE_DIRECTORY / "manifest.json").read_text())
    corrupt_manifest(manifest)
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(WattsiftError, match=expected_message):
        HeatPumpModel(tmp_path)


def test_bundle_round_trips_through_a_str_path(tmp_path):
    shipped_model = HeatPumpModel()
    bundle_directory = str(tmp_path / "model")
    write_bundle(bundle_directory, shipped_model.manifest)
    assert HeatPumpModel(bundle_directory).id == shipped_model.id
