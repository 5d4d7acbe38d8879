"""Makes a kernel of a function that has a known signature, and applies the user's overrides."""

import ast
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib import metadata
from inspect import Parameter
from typing import Any

from .. import _abi
from .._kernel import TRUTHS, Kernel, Misuse, Plan, kernel, names_of, words_of
from .._problem import Problem
from .base import ALIGNMENTS, Signature, parameters_of
from .flash import LSE_FLAGS, Dense, KvCache, Varlen
from .sdpa import Sdpa
from .starter import starter_for

SIGNATURES: tuple[type[Signature], ...] = (KvCache, Varlen, Dense, Sdpa)
LIMITS = ("head_sizes", "page_sizes", "length_multiple")
SWITCHES = ("grad", "square_only", "decode_only", "paged_only", "shifted_lse")
OVERRIDES = ("axes", "align", "dtypes", "features", "lse", "empty_lse", *LIMITS, *SWITCHES)
AXES = {"bshd": "[batch, sequence, head, dim]", "bhsd": "[batch, head, sequence, dim]"}


def version_of(module: str) -> str:
    package = module.partition(".")[0]
    with suppress(metadata.PackageNotFoundError):
        return "" if package == "torch" else f"{package} {metadata.version(package)}"
    return ""


def constant(text: str) -> Any:
    """A value for one of the function's own parameters."""
    with suppress(ValueError, SyntaxError):
        return ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
    return text


def features_of(signature: Signature, given: str) -> set[str]:
    """A list in place of the signature's own, or changes to that such as -softcap and +dv."""
    words = list(words_of(given))
    changes = all(word[0] in "+-" for word in words)
    added, removed = (
        names_of(
            [w.lstrip("+-") for w in words if (w[0] == "-") == minus], _abi.FEATURES, "feature"
        )
        for minus in (False, True)
    )
    if beyond := added - signature.features() - {"dv", "dbias", "dlse", "gqa"}:
        raise ValueError(f"the signature has no parameter for {min(beyond)}")
    return ((signature.features() if changes else set()) | added) - removed


def override(made: Kernel, signature: Signature, given: dict[str, str]) -> None:
    for name in SWITCHES:
        if name in given:
            if given[name].lower() not in TRUTHS:
                raise ValueError(f"{name} must be 0 or 1")
            setattr(signature if name == "shifted_lse" else made, name, TRUTHS[given[name].lower()])
    for name in {"axes", "dtypes", *LIMITS} & given.keys():
        setattr(made, name, given[name].lower())
    signature.any_head, signature.any_page = "head_sizes" in given, "page_sizes" in given
    signature.align = given.get("align", signature.align).lower()
    if signature.align not in ALIGNMENTS:
        raise ValueError("align must be tl or br")
    if "lse" in given:
        made.lse = None if given["lse"].lower() in ("none", "0") else given["lse"].lower()
    if "empty_lse" in given:
        made.empty_lse = signature.empty_lse = float(given["empty_lse"])
    made.features = features_of(signature, given.get("features", ""))
    made.settle()
    made.length_multiple = int(made.length_multiple)
    if "fp8" not in made.features:
        made.features = set(made.features) - {"descale"}
    signature.constants = {n: constant(x) for n, x in given.items() if n not in OVERRIDES}
    made.deterministic = bool(signature.constants.get("deterministic"))


def describe(made: Kernel, signature: Signature) -> str:
    sizes = [f"{name} {getattr(made, name)}" for name in LIMITS[:2] if getattr(made, name)]
    unset = [name for name in signature.others() if name not in signature.constants]
    features = [name for name in _abi.FEATURES if name in made.features]
    lines = {
        "signature": signature.title,
        "axes": f"{made.axes}, which is {AXES[made.axes]}",
        "align": f"{signature.align}, so the diagonal is at the {ALIGNMENTS[signature.align]}",
        "dtypes": " ".join(sorted(made.dtypes)),
        "features": " ".join(name for name in features if name != "singleton-strides"),
        "limits": "; ".join(signature.limits() + sizes),
        "grad": "1, by autograd" if made.grad else "0, so no backward pass is tested",
        "lse": f"base {made.lse}" if made.lse else "none, so no LSE is tested",
        "shifted_lse": "1, under ALiBi with a causal mask" if signature.shifted_lse else "",
        "parameters that are not tested": ", ".join(unset),
    }
    return "".join(f"  {name}: {text}\n" for name, text in lines.items() if text)


def infer(function: Callable[..., Any], module: str, name: str) -> Kernel:
    parameters = parameters_of(function)
    kind = next((kind for kind in SIGNATURES if kind.matches(list(parameters))), None)
    if not kind:
        framework = next((name for name in ("torch", "jax") if name in sys.modules), "numpy")
        why = (
            f"its parameters ({', '.join(parameters) or 'which it does not list'}) are not those "
            "of FlashAttention's flash_attn_func, flash_attn_varlen_func or "
            "flash_attn_with_kvcache, nor of PyTorch's scaled_dot_product_attention. So"
        )
        raise Misuse(why + starter_for(module, name, parameters, framework))
    signature = kind(function)
    import torch

    from .rehearsal import rehearse
    from .trial import try_out

    made = kernel(
        "torch",
        axes="bshd" if signature.axes == "bshd" else "bhsd",
        dtypes=signature.dtypes,
        device="cuda" if torch.cuda.is_available() else "cpu",
        options=dict.fromkeys([*OVERRIDES, *signature.others()]),  # type: ignore[arg-type]
        version=version_of(module),
    )(signature)
    made.name = name
    made.hooks["rehearse"] = lambda p: rehearse(signature, p)

    @made.query
    def query(p: Problem) -> Plan:
        signature.check(p)
        # Most hold each query head's dK and dV in 16 bits before they sum a group.
        return Plan(partials=(0, p.hq // p.hkv) if p.hq != p.hkv else None)

    @made.open
    def settle(_: Kernel) -> None:
        given = {key: text for key, text in made.options.items() if text is not None}
        for key in signature.others():
            if parameters[key].default is Parameter.empty and key not in given | signature.neutral:
                why = (
                    f"it has the signature of {signature.title}, but also needs {key}. If one "
                    f"value suits every case, give --opt {key}=VALUE. Otherwise"
                )
                raise Misuse(why + starter_for(module, name, parameters, "torch"))
        is_version_2 = getattr(function, "__module__", "") == "flash_attn.flash_attn_interface"
        signature.shifted_lse = is_version_2 and made.device != "cpu" and not torch.version.hip
        try:
            override(made, signature, given)
        except ValueError as error:
            raise Misuse(f"--opt: {error}") from None
        signature.differentiable &= made.grad
        signature.returns_lse = bool(made.lse if "lse" in given else signature.name_for(*LSE_FLAGS))
        if not {"grad", "lse"} <= given.keys():
            has_backward, has_lse = try_out(signature, made)
            made.grad = made.grad if "grad" in given else has_backward
            made.lse = made.lse if "lse" in given else "e" if has_lse else None
        signature.returns_lse = bool(made.lse)
        made.inferred = describe(made, signature)

    return made
