"""Mistakes to plant in a Transformers model. Each is a context manager, and a run shows it."""

from contextlib import ExitStack, contextmanager
from functools import partial
from unittest.mock import patch

import torch
from tiny_models import batch, generate, train
from transformers import AttentionInterface, cache_utils, masking_utils
from transformers.integrations import flash_attention

PADDED = batch("left")


def prefill(model):
    with torch.no_grad():
        return model(**PADDED)[0][PADDED["attention_mask"].bool()]


def decode(model, **options):
    out = generate(model, output_logits=True, return_dict_in_generate=True, **options)
    return torch.stack(out.logits)


def gradients(model):
    return torch.cat([x.flatten().float() for x in train(model, **batch(None))[1:]])


@contextmanager
def around(owner, name, function):
    original = getattr(owner, name)
    with patch.object(owner, name, lambda *args, **kwargs: function(original, *args, **kwargs)):
        yield


def dropped_padding(model):
    def drop(module, args, kwargs):
        return args, kwargs | {"attention_mask": None}

    return model.base_model.register_forward_pre_hook(drop, with_kwargs=True)


@contextmanager
def widened_window(extra, model):
    def overlay(original, size):
        return original(size + extra)

    def flash(original, *args, sliding_window=None, **kwargs):
        return original(*args, sliding_window=sliding_window and sliding_window + extra, **kwargs)

    with (
        around(masking_utils, "sliding_window_overlay", overlay),
        around(masking_utils, "sliding_window_bidirectional_overlay", overlay),
        around(flash_attention, "_flash_attention_forward", flash),
    ):
        yield


def sees_the_next_token(model):
    return patch.object(masking_utils, "causal_mask_function", lambda b, h, q, kv: kv <= q + 1)


@contextmanager
def wrong_scale(model):
    """In the last layer alone."""
    scaled = [x for x in model.modules() if isinstance(getattr(x, "scaling", None), float)]
    with ExitStack() as stack:
        for module in scaled[-1:]:
            stack.enter_context(patch.object(module, "scaling", module.scaling * 1.1))
        yield


def stale_values(model):
    """In a step of decoding, each key gets the value of the token before it."""

    def update(original, layer, k, *args, **kwargs):
        keys, values = original(layer, k, *args, **kwargs)
        return keys, values.roll(1, 2) if k.shape[2] == 1 else values

    return around(cache_utils.DynamicLayer, "update", update)


def overwritten_slot(model):
    """A static cache writes the first new token over the last one of the prompt."""

    def update(original, layer, k, *args, **kwargs):
        result = original(layer, k, *args, **kwargs)
        if k.shape[2] > 1:
            layer.cumulative_length.sub_(1)
        return result

    return around(cache_utils.StaticLayer, "update", update)


def late_eviction(model):
    """A sliding cache keeps the tokens that are one place too early."""

    def update(original, layer, *args, **kwargs):
        keys, values = original(layer, *args, **kwargs)
        layer.keys, layer.values = (x[:, :, -layer.sliding_window : -1] for x in (keys, values))
        return keys, values

    return around(cache_utils.DynamicSlidingWindowLayer, "update", update)


def beams_not_reordered(model):
    return patch.object(cache_utils.CacheLayerMixin, "reorder_cache", lambda *args: None)


def halved_dk(model):
    def get_interface(original, *args):
        function = original(*args)

        def attention(module, q, k, *rest, **kwargs):
            return function(module, q, k / 2 + k.detach() / 2, *rest, **kwargs)

        return attention

    return around(AttentionInterface, "get_interface", get_interface)


MISTAKES = {
    "dropped padding": (dropped_padding, prefill),
    "lost window": (partial(widened_window, 1000), prefill),
    "window one too wide": (partial(widened_window, 1), prefill),
    "sees the next token": (sees_the_next_token, prefill),
    "wrong scale": (wrong_scale, prefill),
    "dynamic cache off by one": (stale_values, decode),
    "static cache off by one": (overwritten_slot, partial(decode, cache_implementation="static")),
    "sliding cache off by one": (late_eviction, decode),
    "beams not reordered": (beams_not_reordered, partial(decode, num_beams=3, tokens=4)),
    "halved dK": (halved_dk, gradients),
}
