"""The Triton programs. Only this module imports Triton. Every tensor is contiguous, and addresses are 64-bit."""

# Triton reads a parameter's annotation as its type on the device, so most must have none.
# mypy: allow-untyped-defs

import triton
import triton.language as tl


@triton.jit
def _compose(first_decay, first_sum, then_decay, then_sum):
    return first_decay * then_decay, then_sum + then_decay * first_sum


@triton.jit
def _add(first, second):
    return first + second


@triton.jit
def linear_scan(result, values, decays, length, REVERSE: tl.constexpr, BLOCK: tl.constexpr):
    """One row, a block at a time: a parallel scan within each, and a carry between them."""
    row, lane = tl.program_id(0).to(tl.int64) * length, tl.arange(0, BLOCK)
    carry = tl.full([], 0, result.dtype.element_ty)
    for start in range(0, length, BLOCK):
        step = start + lane
        inside = step < length
        place = row + (length - 1 - step if REVERSE else step)
        pairs = tl.load(decays + place, inside, 0), tl.load(values + place, inside, 0)
        decay, total = tl.associative_scan(pairs, 0, _compose)
        total += decay * carry
        tl.store(result + place, total, inside)
        carry = tl.reduce(tl.where(lane == BLOCK - 1, total, 0), 0, _add)


@triton.jit
def diagonal_scan(result, costs, rows, columns, GAMMA: tl.constexpr, BLOCK: tl.constexpr):
    """Each lane climbs one diagonal of one matrix, from so far beyond its edges that every cell is the corner."""
    matrix = tl.program_id(0).to(tl.int64) * rows * columns
    diagonal = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK) - (rows - 1)
    gamma = tl.full([BLOCK], GAMMA, result.dtype.element_ty)
    total = tl.load(costs + matrix + rows * columns - 1) * tl.full([BLOCK], 1 / (1 - GAMMA), result.dtype.element_ty)
    for step in range(rows + columns - 1):
        row = rows + columns - 2 - step
        column = row + diagonal
        place = matrix + tl.minimum(row, rows - 1) * columns + tl.minimum(tl.maximum(column, 0), columns - 1)
        total = tl.load(costs + place) + gamma * total
        tl.store(result + place, total, (column >= 0) & (column < tl.minimum(columns, rows + diagonal)))


@triton.jit
def read_frames(
    result,
    images,
    index,
    offsets,
    sequences,
    frames_per_sequence,
    frames_per_offset,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    CHANNELS: tl.constexpr,
    SCALE: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """One block of one frame of the result. The frame's shape is constant, which makes the divisions cheap."""
    size: tl.constexpr = HEIGHT * WIDTH * CHANNELS
    frame, place = tl.program_id(0).to(tl.int64), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    from_frame, from_place, inside = frame, place, place < size
    if index is not None:
        sequence = tl.load(index + frame // frames_per_sequence).to(tl.int64)
        sequence = tl.where(sequence < 0, sequence + sequences, sequence)
        sequence = tl.minimum(tl.maximum(sequence, 0), sequences - 1)  # so that no index reads outside the tensor
        from_frame = sequence * frames_per_sequence + frame % frames_per_sequence
    if offsets is not None:
        pair = offsets + 2 * (frame // frames_per_offset)
        row = tl.minimum(tl.maximum(place // (WIDTH * CHANNELS) + tl.load(pair), 0), HEIGHT - 1)
        column = tl.minimum(tl.maximum(place // CHANNELS % WIDTH + tl.load(pair + 1), 0), WIDTH - 1)
        from_place = (row * WIDTH + column) * CHANNELS + place % CHANNELS
    pixels = tl.load(images + from_frame * size + from_place, inside)
    if SCALE:
        pixels = tl.div_rn(pixels.to(tl.float32), 255.0)
    tl.store(result + frame * size + place, pixels, inside)
