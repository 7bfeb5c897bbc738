"""Another library's error, as part of one of ours."""

import re


def cause(error: BaseException) -> str:
    """On one line, and without the password that an address may hold: the message may end up in a job's log."""
    return re.sub(r"(?<=://)[^/\s]*@", "", " ".join(str(error).split()).rstrip("."))
