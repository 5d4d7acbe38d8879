"""Runs the shell steps of action.yml as GitHub's runner would, and keeps what they tell it."""

import os
import re
from dataclasses import dataclass
from urllib.parse import unquote

import yaml
from conftest import ROOT
from guides import shell

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())


@dataclass
class Job:
    status: int
    log: str
    summary: str
    outputs: dict

    def annotations(self, level):
        found = []
        for pairs, message in re.findall(rf"^::{level} (.*?)::(.*)$", self.log, re.M):
            properties = (pair.split("=", 1) for pair in pairs.split(","))
            found.append({key: unquote(x) for key, x in properties} | {"message": unquote(message)})
        return found


def steps_of(workflow):
    (job,) = yaml.safe_load(workflow)["jobs"].values()
    return job["steps"]


def use_action(tool, inputs):
    assert inputs.keys() <= ACTION["inputs"].keys()
    temp = tool.folder / ".runner"
    temp.mkdir(exist_ok=True)
    context = {
        f"inputs.{n}": inputs.get(n, x.get("default", "")) for n, x in ACTION["inputs"].items()
    }
    context["runner.temp"] = temp
    files = {f"GITHUB_{name}": temp / name for name in ("OUTPUT", "PATH", "STEP_SUMMARY")}
    for path in files.values():
        path.write_text("")
    runner = files | {
        "GITHUB_ACTION_PATH": ROOT,
        "GITHUB_WORKSPACE": tool.folder,
        "RUNNER_TEMP": temp,
    }
    status, log = 0, ""
    for step in ACTION["runs"]["steps"]:
        if status or "run" not in step or ("if" in step and not context["inputs.kernel"]):
            continue
        env = {
            name: re.sub(r"\$\{\{ (\S+) \}\}", lambda m: str(context[m[1]]), text)
            for name, text in step["env"].items()
        }
        added = "".join(f"{x}{os.pathsep}" for x in files["GITHUB_PATH"].read_text().splitlines())
        done = shell(tool, f'PATH="{added}$PATH"; {step["run"]}', **env, **runner)
        status, log = done.returncode, log + done.stdout
    outputs = dict(line.split("=", 1) for line in files["GITHUB_OUTPUT"].read_text().splitlines())
    return Job(status, log, files["GITHUB_STEP_SUMMARY"].read_text(), outputs)
