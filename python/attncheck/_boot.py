"""The script that the command starts Python with.

    _boot.py SOURCE:NAME [key=value...]    serves a kernel
    _boot.py --read FILE KEYS              reads a file of tensors

It brings in this package and nothing else from around it, since the interpreter may belong to
another environment, with another PyTorch.
"""

import sys

if __name__ == "__main__":
    import importlib.util
    import os

    folder = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != folder]
    spec = importlib.util.spec_from_file_location("attncheck", os.path.join(folder, "__init__.py"))
    assert spec and spec.loader
    sys.modules["attncheck"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["attncheck"])
    if sys.argv[1] == "--read":
        sys.exit(importlib.import_module("attncheck._tensor_files").send(*sys.argv[2:]))
    sys.exit(importlib.import_module("attncheck._worker").serve(sys.argv[1], sys.argv[2:]))
