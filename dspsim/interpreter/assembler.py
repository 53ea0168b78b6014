"""Translate command sites and their index expressions to the command loop's bytecode."""

from collections.abc import Callable, Sequence
from typing import cast

import numpy as np

from dspsim.ir.expression import Expression, Index, Lookup, Operation, Operator, Variable
from dspsim.ir.graph import Array
from dspsim.kernels import command_loop
from dspsim.kernels.command_loop import PYTHON_STEP, Bytecode, link_sites

type PythonStep = Callable[[list[int], int], None]
"""Takes its evaluated arguments and the index of the compute unit."""

_OPCODES: dict[Operator, int] = {
    "add": command_loop.ADD,
    "subtract": command_loop.SUBTRACT,
    "multiply": command_loop.MULTIPLY,
    "floor_divide": command_loop.FLOOR_DIVIDE,
    "modulo": command_loop.MODULO,
    "min": command_loop.MINIMUM,
    "max": command_loop.MAXIMUM,
}


class Assembler:
    """Collects the steps of one site after another. Tables are flat lists until linked."""

    def __init__(self) -> None:
        self.python_steps: dict[int, tuple[PythonStep, slice]] = {}
        """By step index, the function and the range of its arguments."""
        self.objects: list[object] = []
        """Arrays whose addresses are among the arguments, and which must stay alive."""
        self._registers: dict[Index, int] = {}
        self._nodes: list[int] = []
        self._tables: list[Array] = [np.zeros(0, np.int64)]
        self._table_length = 0
        self._sites = [(0, 0, 0, 0)]
        self._arguments: list[int] = []
        self._patches: list[int] = []
        self._steps: list[tuple[int, int, int, int]] = []

    def _get_register(self, index: Index) -> int:
        register = self._registers.get(index)
        if register is not None:
            return register
        if type(index) is Operation:
            left, right = self._get_register(index.left), self._get_register(index.right)
            self._nodes += (_OPCODES[index.operator], left, right)
        elif type(index) is Variable:
            self._nodes += (command_loop.VARIABLE, index.level, index.trip_count)
        elif type(index) is Lookup:
            operand = self._get_register(index.index)
            self._nodes += (command_loop.LOOKUP, self._table_length, operand)
            self._tables.append(index.table)
            self._table_length += len(index.table)
        else:
            assert not isinstance(index, Expression)
            self._nodes += (command_loop.CONSTANT, index, 0)
        register = self._registers[index] = len(self._registers)
        return register

    def add_step(
        self, address: int, condition: Index, region_count: int, arguments: Sequence[Index]
    ) -> None:
        """The first ``region_count`` arguments are regions, which the loop checks and relocates."""
        site_start, values = self._sites[-1][0], self._arguments
        start = len(values)
        indices = [condition, *arguments]
        for position in [i for i, index in enumerate(indices) if type(index) is not int]:
            if isinstance(index := indices[position], Expression):
                self._patches += (start - site_start + position, self._get_register(index))
                indices[position] = 0
        values += cast(list[int], indices)
        self._steps.append(
            (address, region_count, start + 1 - site_start, len(values) - site_start)
        )

    def add_python_step(
        self, step: PythonStep, condition: Index, arguments: Sequence[Index]
    ) -> None:
        self.add_step(PYTHON_STEP, condition, 0, arguments)
        self.python_steps[len(self._steps) - 1] = step, slice(*self._steps[-1][2:])

    def end_site(self) -> None:
        self._sites.append((len(self._arguments), len(self._patches) // 2, len(self._steps), 0))

    def link_bytecode(self, memories: Array) -> Bytecode:
        nodes, patches, steps, sites = (
            np.array(rows, np.int64).reshape(-1, width)
            for rows, width in (
                (self._nodes, 3),
                (self._patches, 2),
                (self._steps, 4),
                (self._sites, 4),
            )
        )
        site_nodes = np.empty(link_sites(nodes, sites, patches, np.empty(0, np.int64)), np.int64)
        link_sites(nodes, sites, patches, site_nodes)
        tables, arguments = np.concatenate(self._tables), np.array(self._arguments, np.int64)
        return Bytecode(nodes, tables, sites, site_nodes, arguments, patches, steps, memories)
