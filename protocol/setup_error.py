"""Apart from the other errors, because `stockade stdio` needs it and must start without msgspec."""


class SetupError(Exception):
    """Something that the user must put right: the configuration, a flag, the machine."""
