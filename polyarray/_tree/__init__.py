"""Takes trees apart and rebuilds them. It is the only code that knows what a node looks like."""

from polyarray._compilers import mark as _mark
from polyarray._tree._align import (
    Difference as Difference,
    Missing as Missing,
    align as align,
    describe_both as describe_both,
    mismatch as mismatch,
    with_article as with_article,
)
from polyarray._tree._blueprint import Blueprint as Blueprint
from polyarray._tree._carrying import Carrier as Carrier, Objects as Objects
from polyarray._tree._clock import watching_clock as watching_clock
from polyarray._tree._code import (
    NAMESPACES as NAMESPACES,
    is_library as is_library,
    package_of as package_of,
)
from polyarray._tree._cutting import cut_down as cut_down
from polyarray._tree._engine import (
    accelerator as accelerator,
    accelerator_status as accelerator_status,
    engine as engine,
    match as match,
    python_engine as python_engine,
)
from polyarray._tree._folds import (
    for_frameworks as for_frameworks,
    model_paths as model_paths,
    paths as paths,
    places as places,
    render as render,
    ties as ties,
    unordered as unordered,
    variable_places as variable_places,
    without_free_variables as without_free_variables,
)
from polyarray._tree._hidden import (
    HELD_OUTSIDE as HELD_OUTSIDE,
    has_hidden as has_hidden,
    hidden_in as hidden_in,
    layer_repeats as layer_repeats,
    marked as marked,
    refuse_hidden as refuse_hidden,
    refuse_shared_layers as refuse_shared_layers,
    refuse_trainable as refuse_trainable,
    refuse_untying as refuse_untying,
    static_objects as static_objects,
    unwrapped as unwrapped,
)
from polyarray._tree._introducing import introduce as introduce
from polyarray._tree._kinds import (
    Opened as Opened,
    framework_of_model as framework_of_model,
    is_model as is_model,
    layer_classes as layer_classes,
    open_model as open_model,
    packages_of as packages_of,
    register as register,
    register_family as register_family,
    register_models as register_models,
    register_own as register_own,
)
from polyarray._tree._loans import (
    Loan as Loan,
    current_loan as current_loan,
    lent_value as lent_value,
    loans as loans,
    outside_loan as outside_loan,
)
from polyarray._tree._nodes import (
    FILLED as FILLED,
    FROZEN as FROZEN,
    MAX_DEPTH as MAX_DEPTH,
    Node as Node,
    children_of as children_of,
    parts_in as parts_in,
    with_child as with_child,
)
from polyarray._tree._objects import Sealed as Sealed
from polyarray._tree._parts import (
    CONTAINER_KINDS as CONTAINER_KINDS,
    Constant as Constant,
    Container as Container,
    Leaf as Leaf,
    Method as Method,
    Tie as Tie,
    container_kind as container_kind,
    container_of as container_of,
    node_of as node_of,
    part_of as part_of,
)
from polyarray._tree._python import IsLeaf as IsLeaf, count_leaves as count_leaves
from polyarray._tree._roles import model_ties as model_ties, roles as roles
from polyarray._tree._slots import (
    ABSENT as ABSENT,
    VARIABLES as VARIABLES,
    Slot as Slot,
    parts_of as parts_of,
    role_of as role_of,
)
from polyarray._tree._static import Static as Static
from polyarray._tree._subclasses import has_dict as has_dict
from polyarray._tree._table import (
    Table as Table,
    same_objects as same_objects,
)

_mark(__name__)
