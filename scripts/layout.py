#!/usr/bin/env python3
"""Fails if the modules under src/ import each other in a circle, or against the order of the folders.

It also fails if a rule compares a job's name, or reads a step's position.
"""
import graphlib
import re
import sys
from pathlib import Path

LAYERS = ["model", "domain", "run", "inventory", "workflow", "adapter", "journal", "engine", "service", "agent", "cli"]
SUBJECTS = [
    *("objects", "ledger", "survey", "hold", "ceph", "pod", "bmc", "network", "disk", "storage"),
    *("host", "drain", "pacemaker", "fence", "etcd", "machine", "node", "iso", "hub", "pool", "recovery"),
]
# The front ends reach these folders, and these files of a subject, only through `service`.
BEHIND_SERVICE = {"run", "workflow", "engine"}
DECISIONS = {"guards", "steps", "checks"}


def module(path):
    parts = path.with_suffix("").parts[1:]
    return parts[:-1] if parts[-1] == "mod" else parts


def paths(tree):
    """`a::{b, c::d}` as `a::b` and `a::c::d`."""
    while group := re.search(r"([\w:]*)\{([^{}]*)\}", tree):
        tree = tree.replace(group[0], ",".join(group[1] + item for item in group[2].split(",") if item))
    return tree.split(",")


def imports(own, text, modules):
    uses = re.findall(r"\buse ([^;]*);", text)
    named = [path for use in uses for path in paths(re.sub(r" as \w+|\s|\*", "", use))]
    for path in named + re.findall(r"\b(?:crate|super)(?:::\w+)+", re.sub(r"\buse [^;]*;", "", text)):
        found = own
        for part in path.split("::"):
            found = {"crate": (), "super": found[:-1], "self": found}.get(part, (*found, part))
        while found and found not in modules:
            found = found[:-1]
        if found and found != own:
            yield found


def rank(own):
    return LAYERS.index(own[0]), SUBJECTS.index(own[1]) if own[0] == "domain" and own[1:] else 0


def circle(graph, depth):
    """A circle among the folders and files that lie `depth` levels below src/."""
    folded = {}
    for own, others in graph.items():
        apart = (other for other in others if min(len(own), len(other)) >= depth and other[:depth] != own[:depth])
        folded.setdefault(own[:depth], set()).update(other[:depth] for other in apart)
    try:
        graphlib.TopologicalSorter(folded).prepare()
    except graphlib.CycleError as error:
        yield "an import circle: " + " <- ".join(map("::".join, error.args[1]))


def comparisons(own: tuple[str, ...], text: str) -> list[str]:
    """A rule that compares a job's name is not found by the compiler when a workflow is added."""
    is_rule = own[0] in ("model", "domain", "run")
    found = re.findall(r"job\(\) [=!]= Job::\w+|matches!\([\w.()]*job\(\)|steps\.number\(", text) if is_rule else []
    return [f"{'::'.join(own)} has `{one}`; ask the plan's choices or progress instead" for one in found]


files = [path for path in Path("src").glob("*/**/*.rs") if not {"model_check", "tests"} & set(module(path))]
code = {module(path): re.sub(r"//.*", "", path.read_text().split("\nmod tests {")[0]) for path in files}
graph = {own: set(imports(own, text, code)) for own, text in code.items()}
problems = [
    f"{'::'.join(own)} may not import {'::'.join(other)}"
    for own, others in graph.items()
    for other in others
    if rank(other) > rank(own) or (own[0] in ("cli", "agent") and (other[0] in BEHIND_SERVICE or other[-1] in DECISIONS))
]
problems += [found for own, text in code.items() for found in comparisons(own, text)]
problems += [found for depth in range(2, max(map(len, graph)) + 1) for found in circle(graph, depth)]
try:
    graphlib.TopologicalSorter(graph).prepare()
except graphlib.CycleError as error:
    problems.append("an import circle: " + " <- ".join(map("::".join, error.args[1])))
sys.exit("\n".join(problems) or None)
