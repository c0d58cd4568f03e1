"""The one exception that means "your input needs mending"."""


class InputError(ValueError):
    """A file, setting or data set cannot be used. The message names the cause and, if it can, the fix."""
