"""Fixtures and settings for all tests."""

import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

# This makes a failed assertion in a helper module show its values. It affects only modules that are imported later.
pytest.register_assert_rewrite("tests.helpers")

from tests.helpers.mock_registry import run_mock_registry  # noqa: E402
from wattsift.schemas.channels import RECORD_TYPES  # noqa: E402
from wattsift.streams.settings import Settings  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data_directory():
    """Return the directory of real measurements, or skip the test if WATTSIFT_DATA is not set.

    If the variable is set, a missing file fails the test.
    """
    data_directory = os.environ.get("WATTSIFT_DATA")
    if not data_directory:
        pytest.skip("Set WATTSIFT_DATA to the directory of real measurements (see docs/models.md).")
    return Path(data_directory).resolve()


@pytest.fixture(autouse=True)
def clear_settings_variables(monkeypatch):
    """Remove the WATTSIFT_* environment variables, so that the developer's settings don't affect a test."""
    for variable_name in list(os.environ):
        if variable_name.startswith("WATTSIFT_") and variable_name != "WATTSIFT_DATA":
            monkeypatch.delenv(variable_name)


@pytest.fixture(scope="module")
def browser():
    """Launch the system's Chromium with Playwright."""
    from playwright.sync_api import sync_playwright

    chromium_path = shutil.which("chromium")
    assert chromium_path, "The page tests need `chromium` on the PATH."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium_path)


@pytest.fixture
def registry():
    """Run a mock schema registry, whose `settings` attribute selects Avro for every public JSON topic."""
    with run_mock_registry() as server:
        server.settings = Settings(schema_registry_url=server.url, avro_topics=list(RECORD_TYPES))
        yield server
