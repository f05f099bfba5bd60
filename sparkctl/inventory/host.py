from dataclasses import dataclass, field

from sparkctl.documents import Place, Table


@dataclass(frozen=True)
class Host:
    name: str
    groups: tuple[str, ...] = field(compare=False)
    """Ansible's `group_names`: sorted, with parents and without `all`."""
    vars: Table = field(compare=False, repr=False)
    """Merged by Ansible's precedence, and not rendered."""
    place: Place = field(compare=False, repr=False)
    """Where the inventory first names it."""
