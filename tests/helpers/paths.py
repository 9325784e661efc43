"""Directories of the repository."""

from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[2]
FIXTURES_DIRECTORY = REPOSITORY_ROOT / "tests" / "fixtures"
SOURCE_PACKAGES = ("schemas", "models", "processors", "streams", "readers", "api", "reports", "infra", "cli")
