"""Resolve the settings of one API call."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource

from ..schemas.errors import WattsiftError, format_validation_errors
from ..streams.settings import Settings


class _ExplicitSettings(Settings):
    """Settings that come from the constructor's arguments alone, and not from environment variables."""

    @classmethod
    def settings_customise_sources(
        cls, settings_cls: type[BaseSettings], init_settings: PydanticBaseSettingsSource, *_: Any, **__: Any
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return (init_settings,)


def resolve_settings(settings: Settings | None, overrides: Mapping[str, Any]) -> Settings:
    """Return `settings`, or the defaults, with `overrides` applied. An override of None is ignored."""
    setting_values = dict(settings or {}) | {name: value for name, value in overrides.items() if value is not None}
    try:
        return _ExplicitSettings(**setting_values)
    except ValidationError as error:
        raise WattsiftError(f"Bad setting: {format_validation_errors(error.errors())}") from None
