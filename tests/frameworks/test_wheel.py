"""The wheel of scripts/wheel, in a root that has only Python, for a user who is not root."""

import re
import shutil
import subprocess
import sys
import zipfile

import h5py
import numpy as np
import pytest
from conftest import ROOT, Tool
from guides import follow

pytestmark = pytest.mark.nightly

USER = 4321
# The mounts are in a namespace of their own, so they end with the command.
ENTER = f"""root=$1; shift
    for folder in dev proc sys; do mount --rbind /$folder "$root/$folder"; done
    exec chroot --userspec={USER}:{USER} "$root" env -i -C /home/user HOME=/home/user \\
        PATH=/usr/bin:/bin PIP_NO_INDEX=1 PIP_FIND_LINKS=/wheels bash -c "$1"
"""


@pytest.fixture(scope="module")
def wheel():
    done = subprocess.run([ROOT / "scripts/wheel"], check=True, stdout=subprocess.PIPE, text=True)
    return ROOT / done.stdout.split()[-1]


@pytest.fixture
def bare(tmp_path, wheel):
    """A tool whose folder is the user's home in that root. It has no network, so pip gets files."""
    root = tmp_path / "root"
    packages = ["--variant=minbase", "--include=python3,python3-venv"]
    subprocess.run(["debootstrap", *packages, "bookworm", root], check=True)
    download = ["/usr/bin/python3", "-m", "venv", tmp_path / "pip"]
    subprocess.run(download, check=True)
    needs = [f"{wheel}[mpi]", "torch==2.10.0", "numpy<2.4", "pytest"]
    subprocess.run(
        [tmp_path / "pip/bin/pip", "download", "-q", "-d", root / "wheels", *needs], check=True
    )
    home = root / "home/user"
    home.mkdir()
    shutil.copy(wheel, home)
    yield Tool(home, None)
    shutil.rmtree(root)


def in_root(tool, command):
    subprocess.run(["chown", "-R", f"{USER}:{USER}", tool.folder], check=True)
    return subprocess.run(
        ["unshare", "--mount", "sh", "-ec", ENTER, "sh", tool.folder.parents[1], command],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def activated(tool, command):
    return in_root(tool, f". venv/bin/activate; {command}")


def test_what_it_holds(wheel):
    assert re.fullmatch(r"attncheck-.*-py3-none-manylinux_2_28_x86_64\.whl", wheel.name)
    assert wheel.stat().st_size < 25e6
    names = zipfile.ZipFile(wheel).namelist()
    licensed = {name.split("/")[3] for name in names if "/licenses/bundled/" in name}
    libraries = {
        re.split("[-.]", name.split("/lib")[1])[0] for name in names if ".libs/lib" in name
    }
    owners = {"scipy_openblas": "openblas", "aec": "libaec", "sz": "libaec"}
    assert libraries and {owners.get(name, name) for name in libraries} <= licensed
    assert {"hdf5", "jansson", "liblzf", "pcre2", "random123", "xxhash", "zlib"} <= licensed


def test_a_user_installs_it_and_follows_the_manual(bare, wheel):
    def run(command, status=0, shell=in_root):
        done = shell(bare, command)
        assert done.returncode == status, f"$ {command}\n{done.stdout[-4000:]}"
        return done.stdout

    run("command -v cc gcc mpirun", status=1)
    tutorial = (ROOT / "docs/tutorial.md").read_text()
    run(" && ".join(re.findall(r"^    (.*)", tutorial.split("## 2.")[0], re.M)))
    follow(bare, "docs/tutorial.md", activated)

    ring = "venv/bin/attncheck run --kernel cpu --case dtype=bf16,hq=4,sq=256,d=64,causal=1,ring=2"
    assert "pip install 'attncheck[mpi]'" in run(ring, status=3)
    run(f"venv/bin/pip install '{wheel.name}[mpi]' pytest")
    assert "\n1 passed" in run(ring)
    assert "\n1 passed" in run(ring.replace("cpu", "torch:flash --opt blocks=1"))
    assert re.search(r"^MPI +It works", run("venv/bin/attncheck doctor"), re.M)

    follow(bare, "README.md", activated)
    functions = (ROOT / "docs/functions.md").read_text()
    # The README leaves this file to its reader. PyTorch's CPU flash kernel has bugs of its own.
    mine = re.search("# my_flash.py.*?(?=```)", functions, re.S)[0]
    (bare.folder / "my_flash.py").write_text(f"{mine}torch.backends.cuda.enable_flash_sdp(False)")
    commands = re.findall(r"^    (attncheck .*)", (ROOT / "README.md").read_text(), re.M)
    assert len(commands) == 2
    for command in [*commands, "pytest test_mine.py"]:
        assert re.search(r"\b[1-9]\d* passed", run(command, shell=activated).splitlines()[-1])

    include = run("venv/bin/python -c 'import attncheck; print(attncheck.get_include())'")
    assert run("venv/bin/attncheck --include-dir") == include
    run(f"test -f {include.strip()}/attncheck/kernel.h")
    run('test -f "$(venv/bin/attncheck --examples-dir)/triton_attention.py"')
    assert "attention.cu" in run("venv/bin/attncheck kernels --kernel cuda", status=3)


@pytest.mark.parametrize("compression", ["gzip", "lzf", "szip"])
def test_its_own_hdf5_reads_each_compression(tmp_path, wheel, compression):
    subprocess.run([sys.executable, "-m", "wheel", "unpack", "-d", tmp_path, wheel], check=True)
    (program,) = tmp_path.glob("*/attncheck/native/attncheck")
    tool = Tool(tmp_path, tmp_path / "cache", program)
    ones = np.ones((1, 1, 64, 64), np.float32)
    groups = {"inputs": dict.fromkeys("qkv", ones), "outputs": {"o": ones}}
    tool.check("dtype=fp32", options={"compression": compression}, **groups)
    with h5py.File(tmp_path / "capture.h5") as file:
        assert file["outputs/o"].id.get_storage_size() < ones.nbytes
