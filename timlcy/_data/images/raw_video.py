"""Reads frames that follow one another with no header, as ffmpeg and rpicam-vid write them."""

from __future__ import annotations

import select
from collections.abc import Iterator
from io import BufferedIOBase

import numpy as np

from timlcy._data.images import signatures
from timlcy._data.images.frames import Bytes, Yuv420
from timlcy._data.images.preprocessing import Size
from timlcy._support import checks, limits
from timlcy._support.errors import ArgumentError, DataError
from timlcy._support.log import log

_PIXEL_FORMATS = ("rgb24", "bgr24", "gray", "yuv420p", "yuvj420p")  # By ffmpeg's names.
# Cameras pad the rows of YUV frames to a multiple of one of these, by the board and its driver.
_ROW_ALIGNMENTS = (32, 64, 128)
_SMALLEST_CAMERA_FRAME = (32, 64)


def read_frames(stream: BufferedIOBase, size: Size, pixel_format: str) -> Iterator[Bytes | Yuv420]:
    """Yields each frame as soon as it is whole. The next frame reuses its memory."""
    pixel_format = checks.choice("--pixel-format", pixel_format, _PIXEL_FORMATS)
    if size[0] * size[1] > limits.IMAGE_PIXELS:
        raise ArgumentError(f"a frame has at most {limits.IMAGE_PIXELS} pixels; check --frame-size")
    memory, frame = _empty_frame(size, size[1], pixel_format)
    filled = _fill(stream, memory[: signatures.SIGNATURE_BYTES])
    if not filled:
        raise DataError("no frame came from stdin; check the command that writes them")
    if signatures.is_encoded(memory[:filled].tobytes()):
        raise DataError(
            "stdin has encoded video or images, and not raw frames. Give ffmpeg `-f rawvideo`, or "
            "rpicam-vid `--codec yuv420`; or use `timlcy watch MODEL -`, which decodes video."
        )
    filled += _fill(stream, memory[filled:])
    is_planar = isinstance(frame, Yuv420)
    if is_planar and filled == memory.size and (stride := _row_stride(memory, size)) > size[1]:
        log.info("The frames' rows are padded from %d to %d bytes.", size[1], stride)
        start, (memory, frame) = memory, _empty_frame(size, stride, pixel_format)
        memory[:filled] = start
        del start
        filled += _fill(stream, memory[filled:])
    count = 0
    while filled:
        if filled < memory.size:
            raise DataError(
                f"frame {count} ends after {filled} bytes, and {size[1]}x{size[0]} in "
                f"{pixel_format} takes {memory.size}. If the source did not break off, check "
                "--frame-size and --pixel-format."
            )
        yield frame
        count, filled = count + 1, _fill(stream, memory)


def _fill(stream: BufferedIOBase, memory: Bytes) -> int:
    """Reads until `memory` is full or the stream ends, and returns the count of bytes."""
    filled = 0
    while filled < memory.size and (count := stream.readinto(memory[filled:].data)) != 0:
        if count is None:  # A non-blocking stream has nothing yet.
            select.select([stream], [], [])
        else:
            filled += count
    return filled


def _row_stride(start: Bytes, size: Size) -> int:
    """Finds the bytes from one row of a YUV stream to the next, from an unpadded frame's worth.

    ffmpeg does not pad rows and rpicam-vid does, and neither says so. At the true stride, each
    pixel is most like the one below it.
    """
    rows, width = size
    strides = sorted({width, *(-(-width // step) * step for step in _ROW_ALIGNMENTS)})
    if len(strides) == 1 or np.less(size, _SMALLEST_CAMERA_FRAME).any():
        return width

    def roughness(stride: int) -> float:
        luma = start[: rows * width]
        return float(np.abs(luma[stride::7].astype(np.int16) - luma[:-stride:7]).mean())

    def step_to_chroma(stride: int) -> float:
        before, after = start[: rows * stride][-width:], start[rows * stride :][:width]
        return abs(float(np.median(before) - np.median(after))) if after.size else 0

    measured = {stride: roughness(stride) for stride in strides}
    smoothest = [stride for stride in strides if measured[stride] <= 1.05 * min(measured.values())]
    # A blank frame is smooth at any stride, but its level jumps where the colour planes start.
    best = max(smoothest, key=step_to_chroma)
    return best if step_to_chroma(best) > 32 else smoothest[0]


def _empty_frame(size: Size, stride: int, pixel_format: str) -> tuple[Bytes, Bytes | Yuv420]:
    """A frame's bytes, and a view of them as RGB, grey or planes. Only planes have a `stride`."""
    if not pixel_format.startswith("yuv"):
        pixels = np.zeros((*size, 1 if pixel_format == "gray" else 3), np.uint8)
        return pixels.reshape(-1), pixels[..., ::-1] if pixel_format == "bgr24" else pixels
    area = size[0] * stride
    half_rows, half_width, half_stride = ((side + 1) // 2 for side in (*size, stride))
    memory = np.zeros(area + 2 * half_rows * half_stride, np.uint8)
    y = memory[:area].reshape(size[0], stride, 1)[:, : size[1]]
    u, v = memory[area:].reshape(2, half_rows, half_stride, 1)[:, :, :half_width]
    return memory, Yuv420(y, u, v, pixel_format == "yuvj420p")
