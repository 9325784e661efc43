"""The settings of `wattsift dashboard`."""

from pydantic import BaseModel, Field, SecretStr


class DashboardSettings(BaseModel):
    dashboard_host: str = Field(
        default="127.0.0.1",
        description="The address that the [dashboard](dashboard.md) binds to. A non-loopback address needs a token.",
    )
    dashboard_port: int = Field(
        default=8350, ge=0, le=65_535, description="The dashboard's port. 0 selects a free port."
    )
    dashboard_token: SecretStr | None = Field(
        default=None, description="The dashboard's access token: 16 to 256 ASCII characters, with no spaces."
    )
    dashboard_names: list[str] = Field(
        default=[],
        description="Host names that the dashboard accepts besides `localhost` and IP addresses. They need a token.",
    )
