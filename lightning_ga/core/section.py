"""The base of every group of settings."""

from numbers import Real
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import InitErrorDetails, PydanticCustomError

from lightning_ga.core.errors import suggest


def _as_int(value: Any) -> Any:
    is_whole = isinstance(value, Real) and not isinstance(value, bool) and float(value).is_integer()
    return int(value) if is_whole else value


# Strict, because pydantic would otherwise take YAML's `yes` for 1.
Count = Annotated[int, Field(strict=True, ge=1), BeforeValidator(_as_int)]
Whole = Annotated[int, Field(strict=True, ge=0), BeforeValidator(_as_int)]
Number = Annotated[float, Field(strict=True, allow_inf_nan=False)]
Positive = Annotated[Number, Field(gt=0)]
Rate = Annotated[Number, Field(ge=0, le=1)]


def key_errors(messages: dict[str, str]) -> ValidationError:
    """An error for a validator to raise, which pydantic reports at each of the given keys."""
    details = [
        InitErrorDetails(type=PydanticCustomError("key", "{text}", {"text": text}), loc=(key,), input=None)
        for key, text in messages.items()
    ]
    return ValidationError.from_exception_data("settings", details)


class Section(BaseModel):
    """Frozen settings that refuse an unknown key and name the nearest valid one."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    @classmethod
    def expand(cls, value: Any) -> Any:
        """Turn a short form of the section into its mapping."""
        return value

    @classmethod
    def explain_unknown(cls, key: str) -> str:
        return f"unknown key. {suggest(key, cls.model_fields)}"

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, value: Any) -> Any:
        if isinstance(value, cls):
            return value
        # A heading with nothing under it is None in YAML.
        value = cls.expand({} if value is None else value)
        if isinstance(value, dict) and (unknown := [str(key) for key in value if key not in cls.model_fields]):
            raise key_errors({key: cls.explain_unknown(key) for key in unknown})
        return value
