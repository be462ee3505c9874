"""How the launcher gives up."""

USAGE = 2


class LaunchError(Exception):
    """The job cannot start. The user sees the text alone, with no traceback."""

    def __init__(self, text: str, status: int = 1) -> None:
        super().__init__(text)
        self.status = status
