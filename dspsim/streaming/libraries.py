"""Combine the kernel libraries that the tasks of one chip select."""

from collections.abc import Mapping
from dataclasses import fields, replace

from dspsim.errors import InputError
from dspsim.execution import PreparedNetwork
from dspsim.ir.platform import Platform

_DESCRIPTIVE_FIELDS = frozenset({"library", "changed", "default_precision"})


def merge_platforms(networks: Mapping[str, PreparedNetwork]) -> Platform:
    """Return a platform with the costs that each task uses, from that task's own library."""
    platform = next(iter(networks.values())).settings.platform
    if all(network.settings.platform.library == platform.library for network in networks.values()):
        return platform
    costs: dict[str, tuple[str, object]] = {}
    for name, network in networks.items():
        task_platform = network.settings.platform
        used = {key: getattr(task_platform, key) for key in _list_used_fields(network)}
        precisions = {nest.precision for nest in network.model.nest_graph.nests if nest.macs}
        kernels = {
            each: task_platform.arithmetic[each]
            for each in precisions & task_platform.arithmetic.keys()
        }
        for key, cost in (*used.items(), *((f"arithmetic.{p}", k) for p, k in kernels.items())):
            other, expected = costs.setdefault(key, (name, cost))
            if cost != expected:
                raise InputError(
                    f"tasks.{other} and tasks.{name} select kernel libraries that differ in "
                    f"platform.{key}; set platform.library to one of them"
                )
        platform = replace(platform, arithmetic={**platform.arithmetic, **kernels}, **used)
    return platform


def _list_used_fields(network: PreparedNetwork) -> list[str]:
    """Without barriers between its layers, a task pays one in a frame, which is negligible."""
    has_barriers = network.settings.mapping.synchronization == "barrier"
    unused = {"arithmetic", "wait_cycles" if has_barriers else "barrier_cycles"}
    if not any(nest.coded for nest in network.model.nest_graph.nests):
        unused.add("decode")
    names = [each.name for each in fields(Platform) if each.compare]
    return [name for name in names if name not in unused | _DESCRIPTIVE_FIELDS]
