"""The errors that flintml raises."""


class FlintError(Exception):
    """The base of every flintml error."""


class InvalidDataError(FlintError, ValueError):
    """The input cannot be used as it is. Trying again would not help."""


class InvalidParamError(FlintError, ValueError):
    """A param or a setting has a value that is out of range, or that flintml does not support."""


class ModelFileError(FlintError, OSError):
    """A model or an estimator could not be saved or loaded."""


class RankFailedError(FlintError):
    """A rank died, stopped answering, or lost its connection."""


class CollectiveTimeoutError(FlintError):
    """A rank waited for another for longer than it may."""
