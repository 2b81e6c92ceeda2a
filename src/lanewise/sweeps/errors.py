"""The exception type of sweeps."""

from lanewise.errors import Error


class SweepError(Error):
    """A sweep cannot start or continue. The failure of one point is recorded, not raised."""
