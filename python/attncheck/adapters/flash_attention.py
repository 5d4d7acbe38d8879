"""FlashAttention 2, 3 and 4. Each case goes to the one of a version's functions that suits it."""

from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType

from torch import Tensor

import attncheck
from attncheck import Decline, Kernel, Plan, Problem
from attncheck._problem import partials_by_head
from attncheck.adapters.libraries import import_first, leave_out, sm_major
from attncheck.signatures.flash import LSE_FLAGS, Dense, KvCache, Varlen
from attncheck.signatures.inferred import version_of

FUNCTIONS = {
    "dense": ("flash_attn_func", Dense),
    "kvcache": ("flash_attn_with_kvcache", KvCache),
    "varlen": ("flash_attn_varlen_func", Varlen),
}
# These say how a case is stored or run, and need no parameter.
IMPLIED = {"singleton-strides", "fp8", "output-dtype", "dlse", "dv"}


def limits_of_2(p: Problem, path: str) -> Plan:
    if p.d > 256:
        raise Decline("a head has at most 256 channels")
    return Plan(partials=partials_by_head(p), path=path)


def limits_of_3(p: Problem, path: str) -> Plan:
    is_fp8, is_hopper = "fp8" in p.features, sm_major(p) == 9
    if is_fp8 and (p.grad or not is_hopper):
        raise Decline("fp8 is forward only, and needs a Hopper GPU")
    if p.d > 256 or p.d % (16 if is_fp8 else 8) or p.dv % (16 if is_fp8 else 8):
        raise Decline("a head is a multiple of 8, or of 16 in fp8, up to 256")
    narrower, wider = 128 < p.d <= 192 and 96 < p.dv <= 128, p.d <= 64 and p.dv <= 512
    if p.dv != p.d and not (is_hopper and (narrower or wider)):
        raise Decline(
            "V's head size differs from K's only on Hopper, as 128 from 192 or 512 from 64"
        )
    if p.dv > 256 and (is_fp8 or p.grad):
        raise Decline("a V of over 256 channels is forward only, and not in fp8")
    if p.grad and p.options["deterministic"] and max(p.d, p.dv) > 192:
        raise Decline("its deterministic backward pass has heads of at most 192 channels")
    return Plan(habits="short-sum" if is_fp8 else None, path=path)


def limits_of_4(p: Problem, path: str) -> Plan:
    if p.d % 8 or p.dv % 8 or max(p.d, p.dv) > 256:
        raise Decline("a head is a multiple of 8, up to 256")
    is_tiled = max(p.d, p.dv) <= 128 or (p.d, p.dv) in ((192, 128), (256, 256))
    if sm_major(p) in (10, 11) and not is_tiled:
        raise Decline("on Blackwell, a head of over 128 channels is 192 with a V of 128, or 256")
    if p.grad and sm_major(p) == 8:
        raise Decline("its backward pass needs Hopper or later")
    return Plan(path=path)


@dataclass(frozen=True)
class Version:
    number: int
    package: str
    modules: tuple[str, ...]
    limits: Callable[[Problem, str], Plan]
    dtypes: str = "fp16 bf16"
    features: frozenset[str] = frozenset()  # beside those that the parameters show


def signatures_in(module: ModuleType, kernel: Kernel) -> dict[str, Dense]:
    found = {
        path: kind(getattr(module, name))
        for path, (name, kind) in FUNCTIONS.items()
        if hasattr(module, name)
    }
    if (wanted := kernel.options["function"]) != "auto":
        if wanted not in found:
            raise attncheck.Misuse(f"--opt function must be auto, or one of: {', '.join(found)}")
        found = {wanted: found[wanted]}
    # Early builds of version 3 return LSE from only one of their functions.
    has_lse = all(signature.name_for(*LSE_FLAGS) for signature in found.values())
    for signature in found.values():
        signature.any_head, signature.returns_lse = True, has_lse
        signature.constants = {"deterministic": kernel.options["deterministic"]}
        if kernel.options["num_splits"] >= 0:
            signature.constants["num_splits"] = kernel.options["num_splits"]
    kernel.lse = "e" if has_lse else None
    return found


def path_for(p: Problem, signatures: dict[str, Dense]) -> str:
    refusal = Decline("none of its functions has all of this case's features")
    for path, signature in signatures.items():
        if p.features - IMPLIED <= signature.features() and signature.differentiable >= p.grad:
            try:
                signature.check(p)
            except Decline as error:
                refusal = error
            else:
                return path
    raise refusal


def adapter(version: Version) -> Kernel:
    signatures: dict[str, Dense] = {}
    options = {"function": "auto", "deterministic": False, "num_splits": -1, "without": ""}

    @attncheck.kernel("torch", axes="bshd", device="cuda", dtypes=version.dtypes, options=options)  # type: ignore[arg-type]
    def attention(q: Tensor, k: Tensor, v: Tensor, p: Problem) -> object:
        return signatures[path_for(p, signatures)](q, k, v, p)

    @attention.query
    def query(p: Problem) -> Plan:
        if "descale" in p.features and "fp8" not in p.features:
            raise Decline("it reads its descales only in fp8")
        return version.limits(p, path_for(p, signatures))

    @attention.open
    def load(kernel: Kernel) -> None:
        signatures.update(signatures_in(import_first(version.package, *version.modules), kernel))
        features = version.features.union(*(x.features() for x in signatures.values()))
        kernel.features = leave_out(features, kernel.options["without"])
        kernel.grad = any(x.differentiable for x in signatures.values())
        kernel.deterministic = kernel.options["deterministic"]
        kernel.version = version_of(version.package)
        for signature in signatures.values():
            signature.shifted_lse = version.number == 2 and bool(sm_major(kernel))

    attention.name = f"flash-attn:{version.number}"
    return attention


two = adapter(Version(2, "flash-attn", ("flash_attn.flash_attn_interface",), limits_of_2))
three = adapter(
    Version(
        3,
        "flash-attn-3",
        ("flash_attn_3.flash_attn_interface", "flash_attn_interface"),
        limits_of_3,
        "fp16 bf16 e4m3",
        frozenset({"output-dtype"}),
    )
)
four = adapter(
    Version(
        4, "flash-attn-4", ("flash_attn.cute.interface",), limits_of_4, features=frozenset({"dlse"})
    )
)
