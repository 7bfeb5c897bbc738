"""The errors that users can cause, under one base class."""


class LatentGuidanceError(Exception):
    """Base class. The message names the cause and is fit to show to a user."""


class QueryError(LatentGuidanceError, ValueError):
    """A query does not parse, or names something that the bundle does not have."""


class UnsatisfiableError(LatentGuidanceError):
    """A query contradicts itself, or asks for what the model cannot produce."""


class BundleError(LatentGuidanceError):
    """A bundle is missing, damaged, incomplete or of a newer format."""


class ImageError(LatentGuidanceError, ValueError):
    """An image cannot be read, or is unlike those that the generator knows."""


class InputError(LatentGuidanceError, ValueError):
    """An argument, a param or a data file is not usable."""


def needs(extra: str) -> str:
    """Completes "This needs …". By path, since a package of this name on an index would be someone else's."""
    return f"the `{extra}` extra: run `pip install '.[{extra}]'` in latent-guidance's folder"
