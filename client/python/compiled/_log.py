import functools
import logging


@functools.cache
def warn_once(message: str) -> None:
    """Through `logging`, since a program may have turned warnings into errors."""
    logging.getLogger("compiled").warning("compiled: %s", message)
