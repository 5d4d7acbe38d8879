"""Runs check_model on a small random model of each family that Transformers has, or of those named.

    PYTHONPATH=build/python python tests/frameworks/sweep_models.py [FAMILY...]

A family that is not known is read like Llama if it has a causal head, and otherwise like BERT.
"""

import sys
import tempfile
import warnings
from collections import Counter

import attncheck
import torch
import transformers
from attncheck._model_config import FAMILIES
from tiny_models import batch, generate, tiny, tiny_config, train, use_flash_stand_in
from transformers import AutoModel
from transformers.models.auto import modeling_auto

CAUSAL = modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
MASKED = modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES
IMAGES = modeling_auto.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES
SUPPORT = {"eager": None, "sdpa": "_supports_sdpa", "flash_attention_2": "_supports_flash_attn"}


def scenarios(family):
    if family in IMAGES:
        return {"images": lambda m: train(m, pixel_values=torch.randn(2, 3, 16, 16).to(m.dtype))}
    runs = {side: lambda m, side=side: train(m, **batch(side)) for side in ("left", "right", None)}
    if family not in MASKED:
        runs["dynamic"] = generate
        runs["static"] = lambda m: generate(m, cache_implementation="static")
        runs["beams"] = lambda m: generate(m, num_beams=2)
    return runs


def outcomes(family, folder):
    """Yields those of the runs that work without attncheck."""
    decoder = family not in MASKED and family not in IMAGES
    like = None if family in FAMILIES else "llama" if decoder else "bert"
    try:
        with torch.device("meta"):
            if AutoModel.from_config(tiny_config(family)).num_parameters() > 3e7:
                return
        model = tiny(family, "eager", head=decoder)
    except Exception:
        return
    for dtype in (torch.float32, torch.bfloat16):
        for implementation, flag in SUPPORT.items():
            if flag and not getattr(model, flag):
                continue
            model.to(dtype).config._attn_implementation = implementation
            for name, run in scenarios(family).items():
                try:
                    run(model.eval())
                except Exception:
                    continue
                where = f"{implementation}, {dtype}, {name}"
                try:
                    with attncheck.check_model(model, like=like, folder=folder):
                        run(model)
                    yield "passed", where
                except attncheck.NotUnderstood as error:
                    yield "refused", f"{where}: {error}"
                    return
                except Exception as error:
                    kind = "failed" if type(error) is AssertionError else "crashed"
                    yield kind, f"{where}: {error!r}"


def main():
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    use_flash_stand_in(setattr)
    totals = Counter()
    for family in sys.argv[1:] or sorted({*CAUSAL, *MASKED, *IMAGES}):
        with tempfile.TemporaryDirectory() as folder:
            found = list(outcomes(family, folder))
        counts = Counter(kind for kind, _ in found)
        worst = next((k for k in ("crashed", "failed", "refused", "passed") if counts[k]), "not run")
        totals[worst] += 1
        first = next((text for kind, text in found if kind == worst != "passed"), "")
        print(f"{family}: {worst} {dict(counts)} {first[:600]}", flush=True)
    print(dict(totals))


if __name__ == "__main__":
    main()
