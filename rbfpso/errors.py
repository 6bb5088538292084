"""The exception that bad input raises."""


class RbfpsoError(ValueError):
    """Bad input or usage. The message is one line that names the cause and, if any, the fix."""


class NoRoomError(RbfpsoError):
    """No model of the kind that was asked for is within the limits on size or cost."""
