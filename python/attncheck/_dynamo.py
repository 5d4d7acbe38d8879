"""Sees to it that torch.compile compiles each problem, and says when it has not.

Dynamo, which is torch.compile's front end, runs a function eagerly and raises nothing after eight
recompilations, after an error that it suppresses, and when it is switched off. It has no public
way to ask, so this wraps some of its functions.
"""

import importlib.util
import os
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import reduce, wraps
from importlib.machinery import ModuleSpec
from operator import attrgetter
from typing import Any

DISABLE = "TORCHDYNAMO_DISABLE"
# The last two are the older names of the first two.
LIMITS = (
    "recompile_limit",
    "accumulated_recompile_limit",
    "cache_size_limit",
    "accumulated_cache_size_limit",
)
# Dynamo raises these as it does a graph break, but they are none.
NO_GRAPH_BREAK = re.compile(r"limit (reached|exceeded)|Backend compiler")
NOTHING_TO_COMPILE = re.compile(r"no content in function|No ops traced")


class AfterImport:
    """Calls a function with a module as soon as that is imported, however late."""

    def __init__(self, name: str, then: Callable[[Any], None]) -> None:
        self.name, self.then, self.looking = name, then, False
        if name in sys.modules:
            then(sys.modules[name])
        else:
            sys.meta_path.insert(0, self)

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        if name != self.name or self.looking:
            return None
        self.looking = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self.looking = False
        if spec is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_tell(module: Any) -> None:
            execute(module)
            if module.__name__ == name:
                self.then(module)

        spec.loader.exec_module = execute_and_tell
        return spec  # type: ignore[no-any-return]


def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """The wrapper is called with the original function, and then with its arguments."""
    usual = getattr(owner, name)
    setattr(owner, name, wraps(usual)(lambda *args, **kwargs: wrapper(usual, *args, **kwargs)))


def headline(error: Exception) -> str:
    cause = getattr(error, "inner_exception", error)
    return f"{type(cause).__name__}: {cause}".splitlines()[0]


class Compilations:
    """What torch.compile has done for the current problem. Make it before the kernel is loaded."""

    def __init__(self) -> None:
        self.dynamo: Any = None
        self.problem: object = None
        self.saw_variable = False
        self.forget()
        AfterImport("torch._dynamo", self.attach)

    def forget(self) -> None:
        self.called = self.traced = self.switched_off = False
        # Of the functions that the kernel itself called.
        self.compiled: set[object] = set()
        self.gave_up: set[object] = set()
        self.error = ""

    def attach(self, dynamo: Any) -> None:
        self.dynamo = dynamo
        wrappers: dict[str, Callable[..., Any]] = {
            "optimize": self.on_decoration,
            # Each call of a compiled function begins with this one.
            "eval_frame.install_generation_tagging_init": self.on_call,
            "convert_frame._compile": self.on_frame,
            "exc.SkipFrame.__init__": self.on_skip,
            "output_graph.OutputGraph.call_user_compiler": self.on_graph,
        }
        try:
            attrgetter(*wrappers)(dynamo)
        except AttributeError as error:
            print(f"attncheck cannot see whether this PyTorch compiles a case: {error}")
            self.lift_limits()
            return
        # Stances came with PyTorch 2.6.
        if hasattr(dynamo.eval_frame, "_callback_from_stance"):
            wrappers["eval_frame._callback_from_stance"] = self.on_stance
        for path, wrapper in wrappers.items():
            *owners, name = path.split(".")
            wrap(reduce(getattr, owners, dynamo), name, wrapper)

    def lift_limits(self) -> None:
        for name in LIMITS:
            if getattr(self.dynamo.config, name, sys.maxsize) != sys.maxsize:
                setattr(self.dynamo.config, name, sys.maxsize)

    def outermost(self) -> object:
        """The compiled function that is running, and that no other one called."""
        frames = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
        ours = (f for f in reversed(frames) if f.f_globals is vars(self.dynamo.eval_frame))
        return next((f.f_locals["fn"] for f in ours if "fn" in f.f_locals), None)

    def on_decoration(self, usual: Any, /, *args: Any, **kwargs: Any) -> Any:
        if os.environ.get(DISABLE) != "1":
            return usual(*args, **kwargs)
        # The variable would leave the function bare, and its calls unseen. A setting stands in.
        self.saw_variable, os.environ[DISABLE] = True, "0"
        try:
            return usual(*args, **kwargs)
        finally:
            os.environ[DISABLE] = "1"

    def on_call(self, usual: Any) -> Any:
        self.called = True
        if self.saw_variable:
            self.dynamo.config.disable = os.environ.get(DISABLE) == "1"
        self.switched_off |= self.dynamo.config.disable
        self.lift_limits()
        return usual()

    def on_stance(self, usual: Any, callback: Any) -> Any:
        """The other stances treat a first call apart, and after a reset every call is a first."""
        stance = self.dynamo.eval_frame._stance.stance
        if callback in (None, False) or stance == "default":
            return usual(callback)
        self.switched_off |= stance == "force_eager"
        return usual(callback) if stance == "force_eager" else callback

    def on_frame(self, usual: Any, /, *args: Any, **kwargs: Any) -> Any:
        self.traced = True
        try:
            return usual(*args, **kwargs)
        except Exception as error:
            self.gave_up.add(self.outermost())
            unsupported = isinstance(error, self.dynamo.exc.Unsupported)
            if not unsupported or NO_GRAPH_BREAK.search(str(error)):
                self.error = self.error or headline(error)
            raise

    def on_skip(self, usual: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not NOTHING_TO_COMPILE.search(str(args[1:])):
            self.gave_up.add(self.outermost())
        return usual(*args, **kwargs)

    def on_graph(self, usual: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = usual(*args, **kwargs)
        self.compiled.add(self.outermost())
        return result

    def begin(self, problem: object) -> None:
        """A new problem is compiled as in a new process, so none depends on those before it."""
        if self.dynamo and (problem != self.problem or self.trouble()):
            self.dynamo.reset()
            self.forget()
        self.problem = problem

    @contextmanager
    def suspended(self) -> Iterator[None]:
        """For a call that is no pass of the problem. Nothing in it is compiled or counted."""
        before = self.called, self.switched_off
        stance = getattr(self.dynamo, "set_stance", None)
        try:
            with stance("force_eager") if stance else nullcontext():
                yield
        finally:
            self.called, self.switched_off = before

    def trouble(self) -> str | None:
        """Why the problem's results are not the compiler's, if they should be and are not."""
        if self.error:
            return f"torch.compile failed, and the function ran eagerly instead: {self.error}"
        if self.switched_off or (self.called and not self.traced):
            return (
                "torch.compile is switched off, so the function ran eagerly; look for "
                "TORCHDYNAMO_DISABLE, TORCH_COMPILE_DISABLE, set_stance or a dispatch mode"
            )
        if eager := self.gave_up - self.compiled:
            names = ", ".join(sorted(getattr(f, "__name__", "the function") for f in eager))
            return (
                f"torch.compile compiled nothing, so {names} ran eagerly; fullgraph=True shows "
                "the graph break at which it gave up"
            )
        return None
