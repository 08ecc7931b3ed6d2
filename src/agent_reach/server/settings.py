"""Settings, from `AGENT_REACH_*` environment variables."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from agent_reach.catalog.versions import Defaults

_DEFAULTS = Defaults()


class CannotStart(Exception):
    """The message names the cause and the fix."""


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="AGENT_REACH_", env_ignore_empty=True)

    database_url: SecretStr | None = None
    master_key: SecretStr | None = Field(None, min_length=32)
    admin_token: SecretStr | None = Field(None, min_length=16)
    log_level: Annotated[Literal["debug", "info", "warning", "error"], BeforeValidator(str.lower)] = "info"
    # How long a stopping gateway waits for calls under way. Too short, and their writes become `unknown`.
    drain_timeout: float = Field(30.0, ge=0)

    timeout: float = Field(_DEFAULTS.timeout, gt=0, le=86400)
    retries: int = Field(_DEFAULTS.retries, ge=0, le=10)
    max_response_bytes: int = Field(_DEFAULTS.max_response_bytes, ge=64, le=16 * 1024 * 1024)

    @property
    def defaults(self) -> Defaults:
        return Defaults(self.timeout, self.retries, self.max_response_bytes)


def load_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        problems = (f"AGENT_REACH_{str(each['loc'][0]).upper()}: {each['msg']}" for each in error.errors())
        raise CannotStart("; ".join(problems)) from None
