"""The result of one test."""

from typing import NamedTuple

# In standard errors. A right program fails one of its few hundred figures about once in 10,000.
LIMIT = 5.0


class Finding(NamedTuple):
    subject: str
    passed: bool
    detail: str
