"""What opens the models and optimizers that 0.1.0 pickled, which name this module and class."""

from typing import Any

from ._parameter import _restore_parameter


class Gradient:
    """The submodule that the modules over one table shared. They take its `parameter`."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        table, anchor = state["table"], state["_parameters"]["anchor"]
        facts = {"is_used": True, "is_tied": False, "is_clone": False}
        like = anchor.new_empty(0, table.dim)
        self.parameter = _restore_parameter(table, like, anchor.requires_grad, facts)
        self.is_taken = False
