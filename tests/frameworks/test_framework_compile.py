"""A kernel that calls torch.compile is judged on what the compiler made, or does not pass."""

import attncheck
import h5py
import pytest
import torch

pytestmark = pytest.mark.heavy

# It declares NumPy, so PyTorch is first imported in the middle of the first case.
SOURCE = """
import contextlib, functools, os
import attncheck, numpy

def doubling(graph, inputs):
    return lambda *arguments: [2 * x for x in graph(*arguments)]

def failing(graph, inputs):
    raise OSError("there is no assembler")

def counting(graph, inputs):
    print("compiling")
    return graph

@functools.cache
def compiled(name, backend="eager"):
    import torch

    def whole(q, k, v):
        return (q @ k.mT * 0.5).softmax(-1) @ v

    def broken(q, k, v):
        s = q @ k.mT * 0.5
        torch._dynamo.graph_break()
        return s.softmax(-1) @ v

    def broken_in_a_loop(q, k, v):
        for _ in range(2):
            torch._dynamo.graph_break()
            o = (q @ k.mT * 0.5).softmax(-1) @ v
        return o

    def empty(q, k, v):
        return q

    def scaled(x, factor):
        return x * factor[0]

    return torch.compile(locals()[name], backend=backend, dynamic=False)

@attncheck.kernel("numpy", options={"disable": ""})
def mine(q, k, v, p):
    import torch, torch._dynamo

    if p.options["disable"]:
        os.environ[p.options["disable"]] = "1"
    q, k, v = map(torch.from_numpy, (q, k, v))
    patch, eager = torch._dynamo.config.patch, (q @ k.mT * 0.5).softmax(-1) @ v
    match p.sq:
        case 2:  # Wrong only if the tenth compilation happens too.
            for n in range(10):
                o = compiled("scaled", doubling)(eager.expand(n + 1, -1, -1, -1), (1,))[:1]
        case 3:
            with patch(cache_size_limit=0, accumulated_cache_size_limit=0):
                o = compiled("whole", doubling)(q, k, v)
        case 4:
            with patch(suppress_errors=True):
                o = compiled("scaled")(compiled("whole", failing)(q, k, v), (1,))
        case 5:
            with torch.compiler.set_stance("force_eager"):
                o = compiled("whole")(q, k, v)
        case 6:
            with patch(disable=True):
                o = compiled("whole")(q, k, v)
        case 7:
            o = compiled("broken_in_a_loop")(q, k, v)
        case 8:
            o = compiled("broken")(q, k, v)
        case 9:
            o = compiled("empty")(eager, k, v)
        case 10:
            o = eager
        case 11:
            o = compiled("whole", counting)(q, k, v)
        case 12:
            o = compiled("broken_in_a_loop")(compiled("scaled")(q, (1,)), k, v)
        case 13:
            q = compiled("scaled")(q, (1,))
            with torch.compiler.set_stance("force_eager"):
                o = compiled("whole")(q, k, v)
        case 14:
            q = compiled("scaled")(q, (1,))
            with patch(disable=True):
                o = compiled("whole")(q, k, v)
        case 15:
            with torch.compiler.set_stance("aot_eager_then_compile"):
                o = compiled("whole", doubling)(q, k, v)
        case 16:
            with torch.compiler.set_stance("fail_on_recompile"):
                o = compiled("whole")(q, k, v)
    return o.numpy()
"""


def run(tool, lengths, *args, status=1):
    (tool.folder / "mine.py").write_text(SOURCE)
    cases = (f"--case=dtype=fp32,sq={sq},d=4" for sq in lengths)
    return tool.run("mine.py:mine", *cases, *args, status=status)


def test_every_case_is_compiled_or_does_not_pass(tool):
    expected = {
        2: "outside the error budget: o",
        3: "outside the error budget: o",
        4: "OSError: there is no assembler",
        "4,seed=1": "OSError: there is no assembler",
        5: "torch.compile is switched off",
        6: "torch.compile is switched off",
        7: "torch.compile compiled nothing",
        12: "torch.compile compiled nothing, so broken_in_a_loop ran",
        13: "torch.compile is switched off",
        14: "torch.compile is switched off",
        15: "outside the error budget: o",
        **dict.fromkeys((8, 9, 10, 11, 16)),
    }
    outcome = run(tool, expected, "--time=2")
    for case, text in zip(outcome.cases, expected.values(), strict=True):
        assert text in (case["reason"] or "") if text else case["status"] == "passed", case["case"]
    assert outcome.err.count("compiling\n") == 1


@pytest.mark.nightly
@pytest.mark.parametrize("variable", ["TORCHDYNAMO_DISABLE", "TORCH_COMPILE_DISABLE"])
def test_a_compiler_that_the_environment_switches_off_does_not_pass(tool, variable):
    tool.env[variable] = "1"
    assert [case["status"] for case in run(tool, [10, 11]).cases] == ["passed", "failed"]


@pytest.mark.nightly
def test_a_compiler_that_the_kernel_switches_off_does_not_pass(tool):
    assert "switched off" in run(tool, [11], "--opt=disable=TORCHDYNAMO_DISABLE").out


@pytest.mark.nightly
def test_a_wrong_backend_fails_on_more_shapes_than_dynamo_recompiles_for(tool):
    (tool.folder / "many.py").write_text(
        "import attncheck, torch\n"
        "@torch.compile(backend=lambda f, _: lambda *a: [2 * f(*a)[0]], dynamic=False)\n"
        "def fused(q, k, v):\n"
        "    return (q @ k.mT * 0.5).softmax(-1) @ v\n"
        "mine = attncheck.kernel('torch')(lambda q, k, v, p: fused(q, k, v))\n"
    )
    cases = (f"--case=dtype=fp32,sq={sq},d=4" for sq in range(2, 14))
    outcome = tool.run("many.py:mine", *cases, status=1)
    assert [case["cause"] for case in outcome.cases] == ["numerics"] * 12


def test_an_eager_call_is_not_recorded_as_a_compiled_models_output(tool):
    sdpa, q = torch.nn.functional.scaled_dot_product_attention, torch.ones(1, 1, 3, 4)
    model = torch.compile(lambda q: sdpa(q, q, q), backend="eager")
    with pytest.warns(match="under torch.compile"), attncheck.record_sdpa(tool.folder) as paths:
        model(q)
        sdpa(q, q, q)
    with h5py.File(paths[0]) as compiled, h5py.File(paths[1]) as eager:
        assert not compiled.get("outputs") and list(eager["outputs"]) == ["o"]
