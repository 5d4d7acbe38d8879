"""cuDNN's fused attention, through the graph interface of its Python front end."""

import operator
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import torch
from torch import Tensor

import attncheck
from attncheck import Batch, Decline, Kernel, Layout, Plan, Problem
from attncheck._problem import partials_by_head
from attncheck.adapters.libraries import import_first

FEATURES = "causal window diagonal gqa dv strides lengths paged prefix bias dbias sinks supplied"
DTYPES = {"fp16": "HALF", "bf16": "BFLOAT16", "fp32": "FLOAT", "int32": "INT32"}
TORCH_DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16, "fp32": torch.float32}
# Our name for each optional tensor, and the front end's.
KEYWORDS = {
    "bias": "bias",
    "sink": "sink_token",
    "q_lengths": "seq_len_q",
    "kv_lengths": "seq_len_kv",
    "dbias": "dBias",
    "dsink": "dSink_token",
}
GRADIENTS = ("dq", "dk", "dv", "dbias", "dsink")
MOST_SPAN = 1 << 28


@cache
def library() -> Any:
    return import_first("nvidia-cudnn-frontend", "cudnn")


@cache
def handle() -> Any:
    return library().create_handle()


def contiguous(dtype: str, *shape: int) -> Layout:
    return Layout(dtype, shape, torch.empty(shape, device="meta").stride())


def layouts_of(p: Problem, backward: bool) -> dict[str, Layout]:
    """Each tensor, with the four axes that cuDNN wants."""
    layouts = {
        name: p.layouts[name]
        for name in ("q", "k", "v", "o", "bias", "do", "dq", "dk", "dv", "dbias")
        if name in p.layouts
    }
    for name in layouts.keys() & (GRADIENTS if backward else ["o"]):
        # An output is allocated whole, which under layout=far would take many gigabytes.
        x = layouts[name]
        if max(map(operator.mul, x.shape, x.strides)) > MOST_SPAN:
            layouts[name] = contiguous(x.dtype, *x.shape)
    layouts["lse"] = contiguous("fp32", p.b, p.hq, p.sq, 1)
    for name in {"sink", "dsink"} & p.layouts.keys():
        layouts[name] = contiguous("fp32", 1, p.hq, 1, 1)
    for name in {"q_lengths", "kv_lengths"} & p.layouts.keys():
        layouts[name] = contiguous("int32", p.b, 1, 1, 1)
    if "paged" in p.features:
        layouts["page_table"] = contiguous("int32", p.b, 1, p.layouts["page_table"].shape[1], 1)
    return layouts


def options_of(p: Problem, backward: bool) -> dict[str, Any]:
    left, right = p.window
    corner = "TOP_LEFT" if Batch(p).top_left else "BOTTOM_RIGHT"
    options = {
        "attn_scale": p.scale,
        "use_padding_mask": "lengths" in p.features,
        "diagonal_alignment": getattr(library().diagonal_alignment, corner),
        # The left bound counts the query's own key.
        "diagonal_band_left_bound": None if left < 0 else left + 1,
        "diagonal_band_right_bound": 0 if p.causal else None if right < 0 else right,
    }
    if backward:
        return options | {"use_deterministic_algorithm": p.options["deterministic"]}
    return options | {"generate_stats": True}


@dataclass(frozen=True)
class Graph:
    built: Any
    nodes: Mapping[str, Any]
    layouts: Mapping[str, Layout]
    outputs: list[str]

    def run(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        device = inputs["q"].device
        results = {}
        for name in self.outputs:
            x = self.layouts[name]
            dtype = TORCH_DTYPES[x.dtype]
            results[name] = torch.empty_strided(x.shape, x.strides, dtype=dtype, device=device)
        tensors = {**inputs, **results}
        workspace = torch.empty(self.built.get_workspace_size(), dtype=torch.uint8, device=device)
        library().set_stream(handle=handle(), stream=torch.cuda.current_stream().cuda_stream)
        pack = {node: tensors[name] for name, node in self.nodes.items()}
        self.built.execute(pack, workspace, handle=handle())
        return results


@lru_cache(maxsize=8)
def build(tensors: tuple[tuple[str, Layout], ...], settings: tuple[tuple[str, Any], ...]) -> Graph:
    cudnn, layouts, options = library(), dict(tensors), dict(settings)
    is_forward = "generate_stats" in options

    def kind(name: str) -> Any:
        return getattr(cudnn.data_type, DTYPES[layouts[name].dtype])

    graph = cudnn.pygraph(
        io_data_type=kind("q"),
        intermediate_data_type=cudnn.data_type.FLOAT,
        compute_data_type=cudnn.data_type.FLOAT,
        handle=handle(),
    )
    operands = ["q", "k", "v"] + ([] if is_forward else ["o", "do", "lse"])
    optional = [n for n in KEYWORDS if n in layouts and not (is_forward and n in GRADIENTS)]
    nodes = {
        name: graph.tensor(
            name=name, dim=layouts[name].shape, stride=layouts[name].strides, data_type=kind(name)
        )
        for name in [*operands, *optional, *({"page_table"} & layouts.keys())]
    }
    options |= {KEYWORDS[name]: nodes[name] for name in optional}
    if "page_table" in nodes:
        options |= {f"paged_attention_{x}_table": nodes["page_table"] for x in "kv"}
        capacity = layouts["page_table"].shape[2] * layouts["k"].shape[2]
        options["paged_attention_max_seq_len_kv"] = capacity
    operation = graph.sdpa if is_forward else graph.sdpa_backward
    outputs = ["o", "lse"] if is_forward else ["dq", "dk", "dv"]
    nodes |= zip(outputs, operation(*map(nodes.get, operands), **options), strict=True)
    outputs += [name for name in optional if name in GRADIENTS]
    for name in outputs:
        node, layout = nodes[name].set_output(True).set_data_type(kind(name)), layouts[name]
        node.set_dim(layout.shape).set_stride(layout.strides)
    try:
        graph.validate()
        graph.build_operation_graph()
        graph.create_execution_plans([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
        graph.check_support()
    except cudnn.cudnnGraphNotSupportedError as error:
        raise Decline(f"cuDNN refuses: {str(error).strip().splitlines()[0][:120]}") from None
    return Graph(graph, nodes, layouts, outputs)


def graph_for(p: Problem, backward: bool) -> Graph:
    return build(tuple(layouts_of(p, backward).items()), tuple(options_of(p, backward).items()))


@lru_cache(maxsize=8)
def compile_once(built: Any) -> None:
    """`query` leaves this out, since it takes a second and `auto` asks about thousands of cases."""
    built.build_plans()


def run(p: Problem, backward: bool, **given: Tensor) -> dict[str, Tensor]:
    graph = graph_for(p, backward)
    compile_once(graph.built)
    for name in {"sink", "q_lengths", "kv_lengths", "page_table"} & graph.nodes.keys():
        given[name] = getattr(p, name).contiguous().view(graph.layouts[name].shape)
    return graph.run(given | {"bias": p.bias})


@attncheck.kernel(
    "torch",
    features=FEATURES,
    device="cuda",
    dtypes="fp16 bf16",
    lse="e",
    options={"deterministic": False},
)
def attention(q: Tensor, k: Tensor, v: Tensor, p: Problem) -> tuple[Tensor, Tensor]:
    results = run(p, False, q=q, k=k, v=v)
    return results["o"], results["lse"][..., 0]


@attention.backward
def gradients(
    q: Tensor, k: Tensor, v: Tensor, o: Tensor, lse: Tensor, do: Tensor, p: Problem
) -> dict[str, Tensor]:
    results = run(p, True, q=q, k=k, v=v, o=o, do=do, lse=lse.contiguous()[..., None])
    return {name: x.flatten() if name == "dsink" else x for name, x in results.items()}


@attention.query
def query(p: Problem) -> Plan:
    if not (Batch(p).top_left or Batch(p).bottom_right):
        raise Decline("its diagonal is at the top left or the bottom right")
    if p.grad and "paged" in p.features:
        raise Decline("a paged cache has no backward pass")
    for backward in {False, p.grad}:
        graph_for(p, backward)
    return Plan(partials=partials_by_head(p))


@attention.open
def load(kernel: Kernel) -> None:
    cudnn = library()
    kernel.version = f"cuDNN {cudnn.backend_version_string()}, front end {cudnn.__version__}"
    kernel.deterministic = kernel.options["deterministic"]


attention.name = "cudnn"
