"""Judges the attention calls of a Transformers model. See docs/models.md."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ._model_verdicts import CheckedCall, Verdicts
from ._recorder import check_declarations


@contextmanager
def check_model(
    model: Any,
    *,
    like: str | None = None,
    folder: str | os.PathLike[str] | None = None,
    sample: bool = False,
    **declarations: Any,
) -> Iterator[list[CheckedCall]]:
    """Judges every attention call that a Transformers model makes in the block, in both passes.

    What a call should compute is taken from the model's config, from the 2-D attention mask that
    the model was given, and from the keys and values that the layer has appended to its cache.

    A wrong call raises AssertionError, with the path of a capture in `folder`, which by default is
    a new temporary one. A model or a call that cannot be judged raises NotUnderstood.

    `like` names a known family, such as "llama", by whose rules to read the config of an unknown
    one. `sample` is that of assert_attention. `declarations` may be accuracy, partials and habits,
    and each replaces what is assumed of the attention implementation.

    The list that this yields grows by an entry for each call and pass.
    """
    __tracebackhide__ = True
    check_declarations("check_model", declarations)
    from ._model_hooks import Watcher

    verdicts = Verdicts(folder, sample, declarations)
    try:
        with Watcher(model, like, verdicts).installed():
            yield verdicts.calls
    except Exception as error:
        # A model that has gone wrong may crash before its step ends.
        if verdicts.error and verdicts.error is not error:
            raise verdicts.error from error
        raise
    verdicts.conclude()
