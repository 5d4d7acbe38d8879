"""Runs check_model on a small random model of each family that Transformers has, or of those named.

    PYTHONPATH=build/python python tests/frameworks/sweep_models.py [FAMILY...]

A family that is not known is read like the one that a field of its config points to. With no such
field, it is read like Llama if it has a causal head, and otherwise like BERT.
Mistakes are then planted in each family that passes. One counts if it changes the model's results.
"""

import sys
import tempfile
import warnings
from collections import Counter
from functools import partial

import attncheck
import torch
import transformers
from attncheck._model_config import FAMILIES, SCALE_FIELDS
from model_mistakes import MISTAKES
from tiny_models import batch, generate, tiny, tiny_config, train, use_flash_stand_in
from transformers import AutoModel
from transformers.models.auto import modeling_auto

CAUSAL = modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
MASKED = modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES
IMAGES = modeling_auto.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES
SUPPORT = {
    "eager": None,
    "sdpa": "_supports_sdpa",
    "flash_attention_2": "_supports_flash_attn",
    "flex_attention": "_supports_flex_attn",
}
DTYPES = (torch.float32, torch.bfloat16)


def is_decoder(family):
    if family in FAMILIES:
        return not FAMILIES[family].encoder
    return family not in MASKED and family not in IMAGES


def scenarios(family):
    if family in IMAGES:
        return {"images": lambda m: train(m, pixel_values=torch.randn(2, 3, 16, 16).to(m.dtype))}
    runs = {side: partial(train, **batch(side)) for side in ("left", "right", None)}
    if is_decoder(family):
        runs["dynamic"] = generate
        runs["static"] = partial(generate, cache_implementation="static")
        runs["beams"] = partial(generate, num_beams=2)
    return runs


def build(family, dtype):
    """None if these settings do not make a small model of the family."""
    try:
        with torch.device("meta"):
            if AutoModel.from_config(tiny_config(family)).num_parameters() > 3e7:
                return None
        return tiny(family, "eager", dtype, head=is_decoder(family))
    except Exception:
        return None


def unchecked(run, model):
    """None if the run does not work even without attncheck."""
    try:
        return run(model.eval())
    except Exception:
        return None


def checked(family, run, model):
    like = None
    if model.config.model_type not in FAMILIES:
        kin = (
            x for name, x in SCALE_FIELDS.items() if getattr(model.config, name, None) is not None
        )
        like = next(kin, "llama" if is_decoder(family) else "bert")
    try:
        with (
            tempfile.TemporaryDirectory() as folder,
            attncheck.check_model(model.eval(), like=like, folder=folder),
        ):
            run(model)
    except (attncheck.NotUnderstood, attncheck.Inconclusive) as error:
        return "refused", str(error)
    except Exception as error:
        verdict = isinstance(error, AssertionError) and "capture" in str(error)
        return "failed" if verdict else "crashed", repr(error)
    return "passed", ""


def outcomes(family):
    for dtype in DTYPES:
        if not (model := build(family, dtype)):
            return
        for implementation, flag in SUPPORT.items():
            if flag and not getattr(model, flag):
                continue
            model.config._attn_implementation = implementation
            for name, run in scenarios(family).items():
                kind, text = checked(family, run, model)
                if kind == "passed" or unchecked(run, model) is not None:
                    yield kind, f"{implementation}, {dtype}, {name}: {text}"
                    if kind == "refused":
                        return


def planted(family):
    """In fp32 under eager attention, and in bf16 under SDPA if the family has it."""
    for dtype in DTYPES:
        model = build(family, dtype)
        if dtype != torch.float32 and model._supports_sdpa:
            model.config._attn_implementation = "sdpa"
        right = {}
        for name, (plant, run) in MISTAKES.items():
            if run not in right:
                torch.manual_seed(0)
                right[run] = unchecked(run, model)
            with plant(model):
                torch.manual_seed(0)
                wrong = unchecked(run, model)
                if wrong is not None and right[run] is not None and differ(wrong, right[run]):
                    yield name, dtype, checked(family, run, model)[0]


def differ(a, b):
    return a.shape != b.shape or not torch.equal(a.nan_to_num(), b.nan_to_num())


def main():
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    torch.compiler.set_stance("force_eager")
    use_flash_stand_in(setattr)
    families, runs, mistakes = Counter(), Counter(), Counter()
    for family in sys.argv[1:] or sorted({*CAUSAL, *MASKED, *IMAGES}):
        found = list(outcomes(family))
        counts = Counter(kind for kind, _ in found)
        worst = next(
            (k for k in ("crashed", "failed", "refused", "passed") if counts[k]), "not run"
        )
        families[worst] += 1
        runs += counts
        print(f"{family}: {worst} {dict(counts)}", flush=True)
        # One example for each implementation is enough to start from.
        examples = {
            text.partition(",")[0]: (kind, text) for kind, text in found[::-1] if kind != "passed"
        }
        for kind, text in reversed(examples.values()):
            print(f"    {kind}: {text[:1200]}")
        if worst == "passed":
            results = list(planted(family))
            mistakes.update((name, kind) for name, _, kind in results)
            escaped = [result for result in results if result[2] != "failed"]
            print(f"    planted {len(results)}, not caught {escaped}")
    print(f"families: {dict(families)}\nruns: {dict(runs)}")
    for (name, kind), count in sorted(mistakes.items()):
        print(f"{name}: {count} {kind}")


if __name__ == "__main__":
    main()
