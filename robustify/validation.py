"""Parameter validation: pydantic checks each value against its type annotation."""

import inspect
from annotationlib import Format, ForwardRef
from collections.abc import Callable
from dataclasses import fields
from functools import cache, wraps
from reprlib import repr as abbreviate
from typing import Annotated, Any

from pydantic import BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError

from robustify.errors import UsageError


def _reject_boolean(value: Any) -> Any:
    if isinstance(value, bool):  # pydantic would convert `true` to 1
        raise ValueError("input should be a number")
    return value


_NOT_BOOLEAN = BeforeValidator(_reject_boolean)
type PositiveInt = Annotated[int, Field(gt=0), _NOT_BOOLEAN]
type NonNegativeInt = Annotated[int, Field(ge=0), _NOT_BOOLEAN]
type PositiveFloat = Annotated[float, Field(gt=0, allow_inf_nan=False), _NOT_BOOLEAN]
type NonNegativeFloat = Annotated[float, Field(ge=0, allow_inf_nan=False), _NOT_BOOLEAN]
type UnitInterval = Annotated[float, Field(ge=0, le=1), _NOT_BOOLEAN]
type PositiveFraction = Annotated[float, Field(gt=0, le=1), _NOT_BOOLEAN]


def validate_value(name: str, value: Any, annotation: Any) -> Any:
    """Check `value` against `annotation`.

    Args:
        name: The parameter's name in the error message, such as `eval.samples`.
        value: The value to check.
        annotation: A type that pydantic supports; any other class is checked with `isinstance`.

    Returns:
        The value, converted to the annotated type.

    Raises:
        UsageError: The value does not satisfy the annotation.
    """
    if isinstance(annotation, str | ForwardRef):  # a postponed annotation in a user's subclass
        return value
    try:
        return _create_adapter(annotation).validate_python((value,))[0]
    except ValidationError as error:
        messages = dict.fromkeys(
            detail["msg"].removeprefix("Value error, ").replace("Input", "input", 1)
            for detail in error.errors()
        )
        raise UsageError(
            f"{name}={abbreviate(value)} is invalid: {', or '.join(messages)}."
        ) from None


def validate_instances(name: str, value: Any, expected_type: type) -> list[Any]:
    """Check that `value` is one instance of `expected_type`, or a non-empty list of instances.

    Args:
        name: The parameter's name in the error message.
        value: An instance, or a list or tuple of instances.
        expected_type: The class of each instance.

    Returns:
        The instances as a list.

    Raises:
        UsageError: `value` is empty, or contains an object of another type.
    """
    items = list(value) if isinstance(value, list | tuple) else [value]
    if not items or not all(isinstance(item, expected_type) for item in items):
        raise UsageError(
            f"`{name}` must be a {expected_type.__name__} or a non-empty list of them; "
            f"got {value!r}."
        )
    return items


def validate_fields(instance: Any, prefix: str) -> None:
    """Validate and convert the constructor fields of the dataclass `instance`.

    Args:
        instance: A dataclass instance, normally from its `__post_init__`.
        prefix: The configuration group in error messages, such as `attack`.

    Raises:
        UsageError: A field does not satisfy its annotation.
    """
    for field in fields(instance):
        if field.init and (value := getattr(instance, field.name)) is not field.default:
            converted_value = validate_value(f"{prefix}.{field.name}", value, field.type)
            object.__setattr__(instance, field.name, converted_value)  # also for frozen dataclasses


def validate_arguments[**P, R](prefix: str) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Return a decorator that validates and converts a function's annotated arguments.

    Args:
        prefix: The configuration group in error messages, such as `threat`.

    Returns:
        The decorator. The decorated function raises `UsageError` for an invalid argument.
    """

    def decorate_function(function: Callable[P, R]) -> Callable[P, R]:
        signature = inspect.signature(function, annotation_format=Format.FORWARDREF)

        @wraps(function)
        def call_with_validation(*args: P.args, **kwargs: P.kwargs) -> R:
            bound_arguments = signature.bind(*args, **kwargs)
            for name, value in bound_arguments.arguments.items():
                annotation = signature.parameters[name].annotation
                if annotation is not inspect.Parameter.empty:
                    bound_arguments.arguments[name] = validate_value(
                        f"{prefix}.{name}", value, annotation
                    )
            return function(*bound_arguments.args, **bound_arguments.kwargs)

        return call_with_validation

    return decorate_function


@cache
def _create_adapter(annotation: Any) -> TypeAdapter:
    # In a tuple, because TypeAdapter rejects a `config` for a type that is a dataclass.
    return TypeAdapter(tuple[annotation], config=ConfigDict(arbitrary_types_allowed=True))
