"""The exceptions, which the native module raises too."""


class Error(RuntimeError):
    """Any of Offramp's errors. Its message names the cause and the remedy."""

    __module__ = "offramp"


class BudgetTooSmallError(Error, ValueError):
    """The budget cannot hold what it must. The message names one that can."""

    __module__ = "offramp"


class InvalidRequestError(Error, ValueError):
    """The call can never succeed with those arguments."""

    __module__ = "offramp"


class InvalidDataError(Error):
    """A file is malformed, or has changed while it was in use."""

    __module__ = "offramp"


class UnsupportedError(Error):
    """The request is valid in PyTorch, and cannot be done with offloaded tensors."""

    __module__ = "offramp"


class NoSpaceError(Error):
    """A disk or the machine's memory is full."""

    __module__ = "offramp"


class TransferError(Error):
    """A read or a write failed."""

    __module__ = "offramp"


class DeviceError(Error):
    """The GPU or its driver is missing, or has failed."""

    __module__ = "offramp"
