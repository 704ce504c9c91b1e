"""Freewheel's own settings. Temporal's, AWS's and the model providers' are read by their own libraries."""

import os
from difflib import get_close_matches
from io import StringIO
from pathlib import Path
from typing import Annotated, Literal

from dotenv import dotenv_values
from dotenv.parser import parse_stream
from pydantic import BeforeValidator, Field, ValidationError, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from freewheel.errors import FreewheelError
from freewheel.keys import Keyring

DATA_DIR = Path(".freewheel")
"""Where `freewheel dev` keeps its data, under the working directory."""

_AnyCase = BeforeValidator(lambda text: str(text).strip().lower())


class Settings(BaseSettings):
    """Each field is also an environment variable: `task_queue` is `FREEWHEEL_TASK_QUEUE`."""

    model_config = SettingsConfigDict(
        env_prefix="FREEWHEEL_", env_ignore_empty=True, hide_input_in_errors=True
    )

    task_queue: str = "freewheel"
    store: str = ".freewheel/store"
    """A directory, or `s3://bucket/prefix`."""
    redis_url: str | None = Field(default=None, repr=False)
    """Carries live deltas between processes."""
    encryption_keys: Annotated[list[str], NoDecode] = Field(default=[], repr=False)
    """Base64 32-byte keys, separated by commas. The first encrypts."""
    log_level: Annotated[Literal["debug", "info", "warning", "error"], _AnyCase] = "info"
    log_format: Annotated[Literal["console", "json"], _AnyCase] = "console"
    health_port: int | None = Field(default=None, ge=0, le=65535)
    """Where a worker serves /healthz, /readyz and /metrics."""
    health_host: str = "127.0.0.1"
    temporal_ui_url: str | None = None
    """For `freewheel serve`: the console links to it, and it may use the codec route."""

    @field_validator("encryption_keys", mode="before")
    @classmethod
    def _split(cls, keys: object) -> object:
        return [key.strip() for key in keys.split(",") if key.strip()] if isinstance(keys, str) else keys

    @field_validator("encryption_keys")
    @classmethod
    def _usable(cls, keys: list[str]) -> list[str]:
        Keyring(keys)
        return keys

    @field_validator("redis_url")
    @classmethod
    def _redis_scheme(cls, url: str | None) -> str | None:
        if url and not url.startswith(("redis://", "rediss://", "unix://")):
            raise ValueError("it should start with redis://, rediss:// or unix://, for Valkey too")
        return url

    @field_validator("temporal_ui_url")
    @classmethod
    def _web_scheme(cls, url: str | None) -> str | None:
        if url and not url.startswith(("http://", "https://")):
            raise ValueError("it should start with http:// or https://")
        return url

    @property
    def keyring(self) -> Keyring:
        return Keyring(self.encryption_keys)


def load_settings() -> Settings:
    """Add `./.env` to the environment, which wins wherever both have a value, and read the settings."""
    load_dotenv()
    _check_spelling()
    try:
        return Settings()
    except ValidationError as error:
        problems = [
            f"FREEWHEEL_{str(problem['loc'][0]).upper()}: {problem['msg'].removeprefix('Value error, ')}."
            for problem in error.errors()
        ]
        raise FreewheelError(" ".join([*problems, "Mend it in the environment or in .env."])) from None


def _check_spelling() -> None:
    """A misspelt FREEWHEEL_ENCRYPTION_KEYS would leave sessions in the clear.

    Only near misses are refused, since Kubernetes sets variables such as FREEWHEEL_PORT for a service of that name.
    """
    fields = [field.upper() for field in Settings.model_fields]
    for name, value in os.environ.items():
        prefix, _, given = name.upper().partition("_")
        if prefix == "FREEWHEEL" and value and given not in fields:
            for meant in get_close_matches(given, fields, n=1, cutoff=0.88):
                raise FreewheelError(f"There is no setting {name}. Did you mean FREEWHEEL_{meant}?")


def load_dotenv(prefixes: tuple[str, ...] = ("",)) -> None:
    try:
        text = Path(".env").read_text("utf-8-sig")
        for entry in parse_stream(StringIO(text)):
            if entry.error:
                # An entry starts with the blank lines before it. Its text may hold a secret, so isn't quoted.
                given = entry.original.string
                number = entry.original.line + given.removesuffix(given.lstrip()).count("\n")
                raise FreewheelError(
                    f"Line {number} of .env isn't NAME=VALUE, or leaves a quote open. Mend it."
                )
        values = dotenv_values(stream=StringIO(text))
        unset = {name: value for name, value in values.items() if value and not os.getenv(name)}
        os.environ.update({name: value for name, value in unset.items() if name.startswith(prefixes)})
    except (FileNotFoundError, IsADirectoryError):  # Some call their virtual environment .env.
        pass
    except UnicodeEncodeError:
        raise FreewheelError(".env has a value that this locale can't hold. Set LANG=C.UTF-8.") from None
    except ValueError:
        raise FreewheelError(".env isn't UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise FreewheelError(f".env can't be read: {error.strerror}.") from None
