"""Checks a batch of trajectories against the schema of one step."""

from typing import Any

from polyarray._errors import SchemaError
from polyarray.schema._dimensions import BATCH, TIMESTEPS, as_size
from polyarray.schema._schemas import as_schema


def validate_trajectory(
    value: Any, schema: Any, sequence_length: int | None = None, num_outer_dims: int = 2
) -> dict[str, Any]:
    """Check that every array is `[batch, timesteps] + shape`, and give the sizes of the names.

    Args:
        value: The trajectories. They may have fields that the schema lacks.
        schema: The schema of one step, or a plain nest of schemas.
        sequence_length: The size that `timesteps` must have. It applies with 2 outer dimensions.
        num_outer_dims: 2, or 1 for `[batch] + shape`.

    >>> pa.validate_trajectory(np.zeros((8, 5, 3)), pa.VariableSchema([3], "float64"))
    {'batch': 8, 'timesteps': 5}
    """
    count = as_size(num_outer_dims, "num_outer_dims")
    if count not in (1, 2):
        raise SchemaError(f"num_outer_dims must be 1 or 2, found {count}")
    length = None if sequence_length is None else as_size(sequence_length, "sequence_length")
    step, outer = as_schema(schema), (BATCH, TIMESTEPS)
    try:
        return step.batched(*outer[:count]).validate(
            value, allow_extra_fields=True, timesteps=length if count == 2 else None
        )
    except SchemaError as error:
        other = 3 - count
        if not step.batched(*outer[:other]).matches(value, allow_extra_fields=True):
            raise
        hint = f"The value fits num_outer_dims={other}, which is [{', '.join(outer[:other])}, ...]."
        raise SchemaError(f"{error}\n{hint}", error.problems) from None
