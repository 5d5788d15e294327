"""The exceptions of the `pbs` module."""


class EventIncompatibleError(AttributeError):
    """The event has no such member."""


class UnsetAttributeNameError(Exception):
    """A write to an attribute that does not exist."""


class UnsetResourceNameError(Exception):
    """A write to a resource that does not exist."""


class BadAttributeValueError(Exception):
    """The value is not valid, or the attribute cannot be written at this event."""


class BadAttributeValueTypeError(Exception):
    """The value is of the wrong type."""


class BadResourceValueError(Exception):
    """The value is not valid, or the resource cannot be written at this event."""


class BadResourceValueTypeError(Exception):
    """The value is of the wrong type."""
