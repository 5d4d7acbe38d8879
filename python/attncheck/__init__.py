"""Says whether an attention kernel's error is rounding or a bug.

Each verdict is made by the attncheck command, in a process of its own. See docs/python.md.
"""

from ._batch import Batch, Sequence
from ._calls import (
    Inconclusive,
    InconclusiveWarning,
    Reference,
    assert_attention,
    capture,
    reference,
)
from ._kernel import Decline, Kernel, Misuse, Plan, kernel
from ._merge import assert_merge, merge_kernel
from ._model import check_model
from ._model_verdicts import CheckedCall, NotUnderstood
from ._native import VERSION as __version__
from ._native import get_include
from ._problem import Layout, Mesh, Problem
from ._recorder import record_sdpa
from ._suite import suite
from ._tensor_files import load

__all__ = [
    "Batch",
    "CheckedCall",
    "Decline",
    "Inconclusive",
    "InconclusiveWarning",
    "Kernel",
    "Layout",
    "Mesh",
    "Misuse",
    "NotUnderstood",
    "Plan",
    "Problem",
    "Reference",
    "Sequence",
    "__version__",
    "assert_attention",
    "assert_merge",
    "capture",
    "check_model",
    "get_include",
    "kernel",
    "load",
    "merge_kernel",
    "record_sdpa",
    "reference",
    "suite",
]
