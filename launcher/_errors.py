"""The error that ends the launcher."""

USAGE = 2


class LaunchError(Exception):
    """The job cannot start. The user sees the text alone, with no traceback."""

    def __init__(self, text: str, status: int = 1) -> None:
        super().__init__(text)
        self.status = status


def refusal(error: Exception) -> LaunchError:
    """The words for an error that the system or the user's input has caused."""
    if isinstance(error, OSError) and error.strerror and not error.filename:
        return LaunchError(error.strerror)
    return error if isinstance(error, LaunchError) else LaunchError(str(error))
