"""The account of how a log was read, which a task and a report both show."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from labkit.ope.columns import list_names


@dataclass(frozen=True)
class Reading:
    """What each column was taken for, and what was assumed."""

    columns: Mapping[str, Any] = field(default_factory=dict)  # as `columns=` takes them
    ignored: Sequence[str] = ()
    assumed: list[str] = field(default_factory=list)  # sentences

    def rows(self) -> dict[str, str]:
        """Return the rows that a summary shows."""
        if not self.columns:
            return {}
        roles = []
        for role, names in self.columns.items():
            if role == "ignored":
                continue
            text = list_names(names) if isinstance(names, list) else names or "none"
            roles.append(role if text == role else f"{role}: {text}")
        rows = {"columns": "; ".join(roles), "ignored": list_names(self.ignored) or "nothing"}
        if self.assumed:
            rows["assumed"] = " ".join(self.assumed)
        return rows
