"""The interfaces that a backend implements, and everything that concerns a single array.

`__all__` is public, and is all that a backend may use. The other names serve the layers above.
"""

from polyarray._compilers import keep_unconverted, mark as _mark
from polyarray.backend._blocks import block_copiers as block_copiers, copy_blocks
from polyarray.backend._default import (
    BackendLike as BackendLike,
    common_backend as common_backend,
    from_environment as from_environment,
    get_backend as get_backend,
    host_backend as host_backend,
    set_backend as set_backend,
    use_backend as use_backend,
)
from polyarray.backend._devices import (
    device_of as device_of,
    is_traced as is_traced,
    on_one_device as on_one_device,
    place_of as place_of,
    resolve_device as resolve_device,
)
from polyarray.backend._draws import Draw
from polyarray.backend._dtypes import (
    address as address,
    aligned_empty as aligned_empty,
    as_dtype as as_dtype,
    category as category,
    check_range as check_range,
    dtype_info as dtype_info,
    dtype_limits as dtype_limits,
    dtype_of as dtype_of,
    holds_exactly as holds_exactly,
    is_inexact as is_inexact,
    native_order as native_order,
    private_copy as private_copy,
    promote as promote,
    quick_copy as quick_copy,
    usable_shape as usable_shape,
)
from polyarray.backend._groups import Group, Meeting
from polyarray.backend._guests import Guest, Keyed, Member, Program
from polyarray.backend._host import framework as framework, native_owner as native_owner
from polyarray.backend._interface import Backend
from polyarray.backend._kernels import Kernels, kernel as kernel
from polyarray.backend._loops import is_made_up, loop_refusal, made_up
from polyarray.backend._mends import Mends
from polyarray.backend._models import Cell, Extra, Models, ModelState, Part
from polyarray.backend._move import (
    adopt as adopt,
    adopt_aligned as adopt_aligned,
    cast as cast,
    constant as constant,
    host_values as host_values,
    known_values as known_values,
    move as move,
    native_variable as native_variable,
    numeric_owner as numeric_owner,
    place_with as place_with,
    stager as stager,
    viewers as viewers,
)
from polyarray.backend._nest import Nest
from polyarray.backend._registry import (
    active_backends as active_backends,
    available_backends as available_backends,
    entry_points as entry_points,
    first_to_claim as first_to_claim,
    known_names as known_names,
    load_backend as load_backend,
    loaded as loaded,
    owner as owner,
    placeholder_owner as placeholder_owner,
    register_backend as register_backend,
    remember as remember,
    share_class as share_class,
    type_caches as type_caches,
    variable_classes as variable_classes,
)
from polyarray.backend._reversal import FinishedScan
from polyarray.backend._types import (
    CUTS_A_GRADIENT,
    NEEDS_A_VALUE,
    Array,
    DType,
    FlatFunction,
    Flatten,
    ForeignCall,
    HostArray,
    Options,
    Pullback,
    Spec,
    Unflatten,
    impure,
)

__all__ = [
    "CUTS_A_GRADIENT",
    "NEEDS_A_VALUE",
    "Array",
    "Backend",
    "Cell",
    "DType",
    "Draw",
    "Extra",
    "FinishedScan",
    "FlatFunction",
    "Flatten",
    "ForeignCall",
    "Group",
    "Guest",
    "HostArray",
    "Kernels",
    "Keyed",
    "Meeting",
    "Member",
    "Mends",
    "ModelState",
    "Models",
    "Nest",
    "Options",
    "Part",
    "Program",
    "Pullback",
    "Spec",
    "Unflatten",
    "copy_blocks",
    "impure",
    "is_made_up",
    "keep_unconverted",
    "loop_refusal",
    "made_up",
]

_mark(__name__)
