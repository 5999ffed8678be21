"""How a module's own arguments map to the flat tensors that its compiled model takes."""

import dataclasses
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any

from stair._errors import InputError

# A parameter's name, then the keys, positions and fields that lead into its argument.
Route = tuple[Any, ...]
CONSTANTS = (type(None), bool, int, float, str)


def leaves(value: Any, route: Route = (), stops: Container[Route] = ()) -> Iterator[tuple[Route, Any]]:
    """What dicts, lists, tuples and dataclasses hold, at any depth but not below `stops`."""
    if route in stops:
        yield route, value
    elif isinstance(value, tuple) and hasattr(value, "_asdict"):
        yield from leaves(value._asdict(), route, stops)
    elif isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from leaves(item, (*route, key), stops)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        yield from leaves({field.name: getattr(value, field.name) for field in dataclasses.fields(value)}, route, stops)
    else:
        yield route, value


def name_of(route: Route) -> str:
    return "_".join(map(str, route))


@dataclasses.dataclass(frozen=True)
class Signature:
    """`parameters` are those that may go by position. It holds nothing of PyTorch's, so it unpickles without that."""

    parameters: Sequence[str]
    inputs: Mapping[Route, str]
    constants: Mapping[Route, Any]

    def is_flat(self) -> bool:
        return not self.constants and all(route == (name,) for route, name in self.inputs.items())

    def flatten(self, given: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Any] | None:
        """The tensors by name, or None unless the arguments are laid out as the examples were."""
        arguments = {**dict(zip(self.parameters, given, strict=False)), **named}
        if len(arguments) != len(given) + len(named):
            return None
        found = dict(leaves(arguments, (), self.inputs))
        if not self.inputs.keys() <= found.keys() <= self.inputs.keys() | self.constants.keys():
            return None
        for route, value in self.constants.items():
            if route in found and not (isinstance(found[route], CONSTANTS) and found[route] == value):
                raise InputError(f"the argument '{name_of(route)}' was compiled in as {value!r}, and cannot change")
        return {name: found[route] for route, name in self.inputs.items()}
