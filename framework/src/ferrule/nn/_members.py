"""PyTorch's dicts of a module's members, over the attributes in which ferrule keeps them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any


class Members(MutableMapping[str, Any]):
    def __init__(
        self, module: object, own: Callable[[], Any], register: Callable[[str, Any], None]
    ) -> None:
        self._module, self._own, self._register = module, own, register

    def __getitem__(self, name: str) -> Any:
        return dict(self._own())[name]

    def __setitem__(self, name: str, member: Any) -> None:
        self._register(name, member)

    def __delitem__(self, name: str) -> None:
        if name not in self:
            raise KeyError(name)
        delattr(self._module, name)

    def __iter__(self) -> Iterator[str]:
        return iter(dict(self._own()))

    def __len__(self) -> int:
        return len(self._own())

    def __repr__(self) -> str:
        return repr(dict(self._own()))

    def replace(self, members: Mapping[str, Any]) -> None:
        new = dict(members.items())
        self.clear()
        self.update(new)
