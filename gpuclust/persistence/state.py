"""What a model file holds of an estimator: its parameters, and the fitted state that its class declares."""

from typing import Any, NamedTuple


class Record(NamedTuple):
    """An estimator as plain values, by their names in the file."""

    class_name: str
    parameters: dict[str, Any]
    state: dict[str, Any]
    input_schema: dict[str, Any]


def saved(*public: str, **private: str) -> dict[str, str]:
    """The value of a class's `_saved`, which maps names in the file to attributes. Subclasses add to their bases'.

    A public attribute goes by its own name. A private one is given a name, as in `rows="_rows"`, so that the
    attribute can be renamed freely. An attribute that a fit did not set is left out of the file.
    """
    return {name: name for name in public} | private


def declared_state(kind: type) -> dict[str, str]:
    return {name: attribute for base in kind.__mro__[::-1] for name, attribute in vars(base).get("_saved", {}).items()}


def to_record(model: Any, class_name: str) -> Record:
    """Public attributes that the user or a subclass has added are kept too, after the declared state."""
    held, parameters, declared = vars(model), model.get_params(deep=False), declared_state(type(model))
    state = {name: held[attribute] for name, attribute in declared.items() if attribute in held}
    known = {*parameters, *declared, "input_schema"}
    added = {name: value for name, value in held.items() if name not in known and not name.startswith("_")}
    return Record(class_name, parameters, state | added, dict(model.input_schema))


def from_record(kind: type, record: Record) -> Any:
    # Starting from the defaults gives a value to any parameter that is newer than the file.
    model, declared = kind(), declared_state(kind)
    vars(model).update(record.parameters)
    vars(model).update({declared.get(name, name): value for name, value in record.state.items()})
    if record.input_schema:
        model.input_schema = record.input_schema
    return model
