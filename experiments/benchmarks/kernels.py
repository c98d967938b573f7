"""What one turn of a compiled program's largest loop launches on a GPU, read from its text."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

_INSTRUCTION = re.compile(r" +(?:ROOT )?%(\S+) = (\(.+?\)|\S+) ([\w-]+)\((.*?)\)(.*)")
_FREE = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "opt-barrier"}
_READS_PART = {"slice", "dynamic-slice", "gather"}
_WRITES_PART = {"dynamic-update-slice": 1, "scatter": -1}  # and which operand is the part


class Instruction(NamedTuple):
    opcode: str
    bytes: int
    operands: list[str]
    attributes: str


class Work(NamedTuple):
    kernels: int = 0
    bytes: int = 0
    waits: int = 0


Computation = dict[str, Instruction]


def main_loop(text: str) -> Work:
    """A branch, or a loop of unknown length, counts as a wait for the host and as nothing more."""
    blocks = re.findall(r"^(ENTRY )?%(\S+) [^\n]*\{$(.*?)^\}", text, re.MULTILINE | re.DOTALL)
    module = {entry.strip() or name: _parsed(body) for entry, name, body in blocks}

    def called(instruction: Instruction, role: str) -> Computation:
        return module[re.search(rf"{role}=%([\w.-]+)", instruction.attributes)[1]]

    def of_instruction(x: Instruction, scope: Computation) -> Work:
        if trips := re.search(r'"known_trip_count":\{"n":"(\d+)', x.attributes):
            return Work(*(int(trips[1]) * part for part in of_body(x)))
        if x.opcode in ("while", "conditional"):
            return Work(waits=1)
        if x.opcode == "fusion":
            return Work(1, _traffic(called(x, "calls")))
        moved = x.bytes + sum(scope[name].bytes for name in x.operands)
        return Work() if x.opcode in _FREE else Work(1, moved)

    def of_body(loop: Instruction) -> Work:
        body = called(loop, "body")
        return Work(*map(sum, zip(*(of_instruction(x, body) for x in body.values()), strict=True)))

    def loops(scope: Computation) -> Iterator[Instruction]:
        for x in scope.values():
            if x.opcode == "while":
                yield x
                yield from loops(called(x, "body"))

    turn = max(map(of_body, loops(module["ENTRY"])))
    return turn._replace(waits=turn.waits + 1)


def _parsed(body: str) -> Computation:
    def size(shape: str) -> int:
        arrays = re.findall(r"[a-z]+?(\d*)\[([\d,]*)\]", shape)
        return sum(
            int(bits or 8) // 8 * math.prod(map(int, re.findall(r"\d+", axes)))
            for bits, axes in arrays
        )

    return {
        name: Instruction(opcode, size(shape), re.findall(r"%([\w.-]+)", operands), attributes)
        for name, shape, opcode, operands, attributes in _INSTRUCTION.findall(body)
    }


def _traffic(fusion: Computation) -> int:
    """Each parameter is read, and each result written, but for what slices and scatters skip."""
    *_, root = fusion
    touched = {root: fusion[root].bytes}  # how much of each array is needed, from the root back
    moved = touched[root]
    for name, x in reversed(fusion.items()):
        needed = min(touched.get(name, 0), x.bytes)
        demands = [fusion[operand].bytes for operand in x.operands]
        if x.opcode == "parameter":
            moved += needed
        elif x.opcode in _READS_PART or x.opcode == "bitcast":
            demands[0] = needed
        elif x.opcode in _WRITES_PART:
            demands[0], moved = 0, moved - x.bytes + demands[_WRITES_PART[x.opcode]]
        for operand, demand in zip(x.operands, demands, strict=True):
            touched[operand] = touched.get(operand, 0) + demand
    return moved
