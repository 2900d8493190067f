"""Variables and native models, and the one inventory of them that a tree has."""

from polyarray._compilers import mark as _mark
from polyarray.state._assignment import assign as assign, partition as partition
from polyarray.state._conversion import convert as convert, to_device as to_device
from polyarray.state._copying import deep_copy as deep_copy, relinks as relinks
from polyarray.state._freezing import freeze as freeze, unfreeze as unfreeze
from polyarray.state._inventory import (
    Inventory as Inventory,
    Model as Model,
    as_model as as_model,
    backend_of as backend_of,
    refuse_out_of_reach as refuse_out_of_reach,
)
from polyarray.state._links import (
    Linker as Linker,
    cell_of as cell_of,
    identity as identity,
    saved_state as saved_state,
)
from polyarray.state._parameters import (
    assign_vector as assign_vector,
    cut_vector as cut_vector,
    read_vector as read_vector,
)
from polyarray.state._statistics import LOSS as LOSS, Watch as Watch, write_back as write_back
from polyarray.state._variable import (
    Borrowed as Borrowed,
    Variable as Variable,
    hold as hold,
    in_transform as in_transform,
    unpickle_variable as unpickle_variable,
    variable as variable,
)

_mark(__name__)
