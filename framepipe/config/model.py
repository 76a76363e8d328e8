"""The base of every part of the schema."""

import logging
from collections.abc import Callable
from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator

_log = logging.getLogger("framepipe")


class Model(BaseModel):
    """Frozen, and strict about unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    @model_validator(mode="wrap")
    @classmethod
    def _doubt_truth_for_a_number(cls, given: Any, validate: Callable[[Any], Any]) -> Any:
        """`max: off` is 0, and `random_flip: true` a chance of 1."""
        model = validate(given)
        for name, value in given.items() if isinstance(given, dict) else ():
            as_number = isinstance(value, bool) and type(getattr(model, name)) in (int, float, tuple)
            # Where a key always has a number, false rightly stands for 0.
            if as_number and (value or cls.model_fields[name].default is None):
                told = "%s is %s, but takes a number, so it is read as %d. Write a number, or null for none."
                _log.warning(told, name, str(value).lower(), value)
        return model

    def __setstate__(self, state: dict[Any, Any]) -> None:
        """What an earlier release pickled lacks the keys that came later."""
        super().__setstate__(state)
        for name, field in type(self).model_fields.items():
            if name not in vars(self):
                vars(self)[name] = field.get_default(call_default_factory=True)
