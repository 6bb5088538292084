"""The one exception that bad input raises."""


class RbfpsoError(ValueError):
    """Bad input or usage. The message is one line that names the cause and, if any, the fix."""
