"""Apart from the other errors, because `stockade stdio` needs it and must start without msgspec."""


class SetupError(Exception):
    """Something that the operator must put right: the configuration, a flag, the machine."""
