#!/usr/bin/env python3
"""Fails if files under src/ import each other in a circle, or a folder imports one that it may not."""
import graphlib
import re
import sys
from pathlib import Path

PURE = ["model", "platform", "manifest", "inventory", "safety", "step", "workflow"]
LAYERS = [*PURE, "adapter", "journal", "engine", "service", "agent", "cli"]
# The front ends reach these only through `service`.
BEHIND_SERVICE = {"safety", "step", "workflow", "engine"}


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


files = [path for path in Path("src").glob("*/**/*.rs") if path.parts[1] != "simulation" and path.stem != "tests"]
code = {module(path): re.sub(r"//.*", "", path.read_text().split("\nmod tests {")[0]) for path in files}
graph = {own: set(imports(own, text, code)) for own, text in code.items()}
problems = [
    f"{'::'.join(own)} may not import {'::'.join(other)}"
    for own, others in graph.items()
    for other in others
    if LAYERS.index(other[0]) > LAYERS.index(own[0]) or (own[0] in ("cli", "agent") and other[0] in BEHIND_SERVICE)
]
try:
    graphlib.TopologicalSorter(graph).prepare()
except graphlib.CycleError as error:
    problems.append("an import circle: " + " <- ".join(map("::".join, error.args[1])))
sys.exit("\n".join(problems) or None)
