"""For torch.distributed.checkpoint, which loads into tensors of the saved shapes, while tables grow."""

from typing import Any

from psclient.torch._embedding import IDS, VALUES


def load_planner(**options: Any) -> Any:
    """A DefaultLoadPlanner with these options, that first gives each table's ids and values their saved
    number."""
    from torch.distributed.checkpoint.default_planner import DefaultLoadPlanner  # which is slow to import

    class Planner(DefaultLoadPlanner):
        def create_local_plan(self) -> Any:
            assert self.metadata
            saved: dict[str, Any] = self.metadata.state_dict_metadata
            for key, value in self.state_dict.items():
                if key.endswith(("weight" + IDS, "weight" + VALUES)) and key in saved:
                    value.set_(value.new_empty(saved[key].size[0], *value.shape[1:]))
            return super().create_local_plan()

    return Planner(**options)
