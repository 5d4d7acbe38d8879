"""The part of cuDNN's front end that its adapter calls, by our reading of its source."""

from dataclasses import dataclass
from types import SimpleNamespace

import torch
from plain import attend, from_pages

__version__ = "stand-in"
data_type = SimpleNamespace(
    HALF=torch.float16, BFLOAT16=torch.bfloat16, FLOAT=torch.float32, INT32=torch.int32
)
diagonal_alignment = SimpleNamespace(TOP_LEFT="tl", BOTTOM_RIGHT="br")
heur_mode = SimpleNamespace(A=0, FALLBACK=1)
create_handle = set_stream = backend_version_string = lambda **_: "stand-in"
torch.cuda.current_stream = lambda: SimpleNamespace(cuda_stream=0)


class cudnnGraphNotSupportedError(Exception):
    pass


@dataclass(eq=False)
class Node:
    name: str = ""
    dim: tuple = ()
    stride: tuple = ()
    data_type: object = None

    def __getattr__(self, setter):
        return lambda value: setattr(self, setter.removeprefix("set_"), value) or self

    def read(self, x):
        """cuDNN takes only the address from a tensor, and the rest from the graph."""
        return x.view(self.data_type).as_strided(self.dim, self.stride, x.storage_offset())


def forward(
    q, k, v, *, attn_scale, use_padding_mask, diagonal_alignment, diagonal_band_left_bound,
    diagonal_band_right_bound, bias=None, sink_token=None, seq_len_q=None, seq_len_kv=None,
    paged_attention_k_table=None, paged_attention_v_table=None, paged_attention_max_seq_len_kv=0,
):  # fmt: skip
    o, stats = q.new_zeros(*q.shape[:3], v.shape[3]), torch.zeros(*q.shape[:3], 1)
    # Its left bound counts the query's own key.
    left = diagonal_band_left_bound and diagonal_band_left_bound - 1
    for b in range(len(q)):
        n, m = (seq_len_q[b].item(), seq_len_kv[b].item()) if use_padding_mask else (None, None)
        cached = [
            x[b, :, :m].swapaxes(0, 1)
            if table is None
            else from_pages(x.swapaxes(1, 2), table[b].flatten(), m)
            for x, table in ((k, paged_attention_k_table), (v, paged_attention_v_table))
        ]
        given = {
            "bias": None if bias is None else bias[b % len(bias), :, :n, :m],
            "sink": sink_token,
        }
        window = left, diagonal_band_right_bound, diagonal_alignment
        rows, lse = attend(q[b, :, :n].swapaxes(0, 1), *cached, attn_scale, *window, **given)
        o[b, :, :n], stats[b, :, :n, 0] = rows.swapaxes(0, 1), lse
    return o, stats


class pygraph:
    def __init__(self, **settings):
        self.tensor = Node
        self.build_operation_graph = self.create_execution_plans = self.check_support = lambda *_: 0
        self.build_plans = self.get_workspace_size = lambda: 0

    def sdpa(self, q, k, v, generate_stats, **options):
        self.inputs, self.options, self.outputs = [q, k, v], options, [Node(), Node()]
        return self.outputs

    def sdpa_backward(self, q, k, v, o, dO, stats, use_deterministic_algorithm, **options):
        self.inputs, self.options, self.outputs = [q, k, v, dO], options, [Node(), Node(), Node()]
        return self.outputs

    def validate(self):
        if self.inputs[0].dim[3] % 8:
            raise cudnnGraphNotSupportedError("a head is a multiple of 8")

    def execute(self, pack, workspace, handle):
        pack = {node: node.read(x.detach()) for node, x in pack.items()}
        options = {name: pack[x] if isinstance(x, Node) else x for name, x in self.options.items()}
        q, k, v, *do = map(pack.get, self.inputs)
        outputs, leaves = [pack[node] for node in self.outputs], [q, k, v]
        for name, leaf in (("dBias", "bias"), ("dSink_token", "sink_token")):
            if name in options:
                outputs.append(options.pop(name))
                leaves.append(options[leaf])
        with torch.set_grad_enabled(bool(do)):
            for x in leaves:
                x.requires_grad_(bool(do))
            results = forward(q, k, v, **options)
            results = torch.autograd.grad(results[0], leaves, do) if do else results
        for output, x in zip(outputs, results, strict=True):
            output.copy_(x)
