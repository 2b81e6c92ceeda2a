"""The status codes of a host API, and the exception that carries one out of an API call."""

from enum import IntEnum
from typing import Literal

from lanewise.errors import Error

type FailureSeverity = Literal["error", "note"]


class ApiStatus(IntEnum):
    """The base class of each host API's error codes."""

    @property
    def c_name(self) -> str:
        """The name of this code in the API's C header."""
        return self.name

    def get_severity(self, function: str) -> FailureSeverity | None:
        """Classify this result of the call `function`. None means that it is no mistake."""
        return "error"


class ApiError(Error):
    """An API call fails with `status`, and returns `result_handle`, such as a failed program."""

    def __init__(self, status: ApiStatus, reason: str, result_handle: int = 0) -> None:
        super().__init__(reason)
        self.status, self.result_handle = status, result_handle
