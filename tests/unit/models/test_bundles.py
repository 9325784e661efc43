"""The contract of the `bundle` module of every package that ships a model."""

from importlib import import_module

import pytest

from tests.helpers.paths import REPOSITORY_ROOT
from wattsift.schemas.errors import WattsiftError

MODEL_PACKAGE_NAMES = sorted(path.parent.name for path in REPOSITORY_ROOT.glob("models/*/shipped"))


@pytest.fixture(params=MODEL_PACKAGE_NAMES)
def bundle_module(request):
    return import_module(f"wattsift.models.{request.param}.bundle")


def test_a_bundle_keeps_its_id_when_written_and_read(bundle_module, tmp_path):
    shipped_bundle = bundle_module.read_bundle(bundle_module.SHIPPED_BUNDLE_DIRECTORY)
    bundle_module.write_bundle(tmp_path, shipped_bundle)
    assert bundle_module.read_bundle(tmp_path).id == shipped_bundle.id


def test_a_directory_without_a_manifest_is_rejected(bundle_module, tmp_path):
    with pytest.raises(WattsiftError, match="not a model bundle: "):
        bundle_module.read_bundle(tmp_path)


@pytest.mark.parametrize(
    ("manifest_text", "expected_message"),
    [('{"format": 99}', "format 99"), ('{"format": 1}', "bundle for"), ("[", "bundle for")],
)
def test_an_invalid_manifest_is_rejected_with_the_reason(bundle_module, tmp_path, manifest_text, expected_message):
    (tmp_path / "manifest.json").write_text(manifest_text)
    with pytest.raises(WattsiftError, match=expected_message):
        bundle_module.read_bundle(tmp_path)
