"""The shapes that a block may have, where nothing states one."""

from hazardbook.check.analyses.rehearsal.launch import WARP
from hazardbook.check.analyses.rehearsal.plan import Plan
from hazardbook.check.ir.instructions import Shape

USUAL_SIZES = (256, 128, 64, 512, 1024)
USUAL_TILES = ((16, 16), (32, 8), (32, 32), (32, 4), (8, 8), (32, 16), (32, 2), (16, 8), (16, 4))
COLUMN = (1, 256)
USUAL_BRICKS = ((8, 8, 4), (32, 4, 2), (8, 8, 8), (4, 4, 4), (32, 2, 2))


def likely_shapes(plan: Plan, most: int | None) -> tuple[list[Shape], list[Shape]]:
    """Those that fill the kernel's launch bounds, and the others. Each list has the likeliest first."""
    ops = {node.op for node in plan.code.blocks[0].nodes}
    by_warps = "laneid" in ops or any(node.op in ("warp", "matrix") for node in plan.subjects)
    if not (by_warps or ops & {"tid.x", "tid.y", "tid.z"}):
        return [(1, 1, 1)], []
    counts = [node.operands[1] for node in plan.subjects if node.op == "barrier"]
    named = sorted({count for count in counts if isinstance(count, int) and WARP < count <= 1024})
    if "tid.z" in ops:
        usual: list[Shape] = list(USUAL_BRICKS)
    elif "tid.y" in ops:
        tiles = sorted(USUAL_TILES, key=lambda tile: by_warps and tile[0] != WARP)
        tiles.insert(2 * ("tid.x" in ops), COLUMN)
        usual = [(x, y, 1) for x, y in tiles]
    else:
        # With no barrier, a kernel is likely to be meant for one warp.
        sizes = [*named[::-1], *USUAL_SIZES, *[384] * bool(named)] if counts else [WARP, *USUAL_SIZES]
        usual = [(size, 1, 1) for size in dict.fromkeys(sizes)]
    if not most or most > 1024:
        return [], usual
    widths = [WARP, 16, 64, 8, 128, 4, 256, 1] if ops & {"tid.y", "tid.z"} else []
    widths = [x for x in widths if most % x == 0 and x < most] + [most]
    in_z = "tid.z" in ops and "tid.y" not in ops
    full: list[Shape] = [(x, 1, most // x) if in_z else (x, most // x, 1) for x in widths]
    return full, [shape for shape in usual if shape[0] * shape[1] * shape[2] < most]
