"""Match the user's ``mapping.layers`` to the loop nests that they name."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from dspsim.errors import InputError, format_choices
from dspsim.ir.loop_nest import LoopNest
from dspsim.ir.platform import Platform
from dspsim.ir.tiling import get_block_dims, get_coded_operand
from dspsim.settings import MappingConstraint

UNCONSTRAINED = MappingConstraint()


def find_nests(nests: Sequence[LoopNest], name: str, key: str) -> list[int]:
    """The indices of a layer's nests. ``key`` is the scenario key that names the layer."""
    indices = [index for index, nest in enumerate(nests) if nest.name == name]
    if not indices:
        names = dict.fromkeys(nest.name for nest in nests)
        remedy = format_choices(name, names, "use a name from the report's table of layers")
        raise InputError(f"{key}: no layer is named '{name}'; {remedy}")
    return indices


def match_constraints(
    nests: Sequence[LoopNest], constraints: Mapping[str, MappingConstraint], platform: Platform
) -> dict[LoopNest, MappingConstraint]:
    """A layer's constraint applies to all its nests except those that only copy."""
    matched: dict[LoopNest, MappingConstraint] = defaultdict(lambda: UNCONSTRAINED)
    for name, constraint in constraints.items():
        named = [nests[index] for index in find_nests(nests, name, "mapping.layers")]
        for nest in [each for each in named if each.step != "copy"] or named:
            _check_constraint(nest, constraint, platform)
            matched[nest] = constraint
    return matched


def _check_constraint(nest: LoopNest, constraint: MappingConstraint, platform: Platform) -> None:
    def make_error(cause: str) -> InputError:
        return InputError(f"mapping.layers.{nest.name}: {cause}")

    dims = {dim.name: dim for dim in nest.dims}
    for name in (*constraint.split, *constraint.tile):
        if name not in dims:
            raise make_error(f"it has no dimension '{name}', only {', '.join(dims)}")
    for name, part_count in constraint.split.items():
        if part_count > 1 and dims[name].role == "sum":
            raise make_error(
                f"split.{name}={part_count} pins a split of a reduction dimension; set "
                f"tile.{name} instead, or set mapping.partition to reduction"
            )
        if part_count > dims[name].size:
            raise make_error(f"{dims[name].size} {name} cannot be split into {part_count} parts")
    if (core_count := math.prod(constraint.split.values())) > platform.cores:
        raise make_error(
            f"the split needs {core_count} cores, but platform.cores is {platform.cores}"
        )
    for name, extent in constraint.tile.items():
        if dims[name].single and extent > 1:
            raise make_error(f"a call takes one spliced feature map, so tile.{name} must be 1")
    if nest.coded and (operand := get_coded_operand(nest)):
        for index, block in zip(get_block_dims(operand), nest.coded.block):
            dim = nest.dims[index]
            if (extent := constraint.tile.get(dim.name, block)) % block and extent < dim.size:
                raise make_error(f"coded weights need a tile of {dim.name} in multiples of {block}")
