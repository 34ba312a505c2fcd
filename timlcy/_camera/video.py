"""Decodes video with PyAV, into planes that the frame kernel takes as they are."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from timlcy._data.images.frames import Bytes, Yuv420, standard_by_size
from timlcy._support import limits
from timlcy._support.errors import DataError, InstallError

if TYPE_CHECKING:
    from av import VideoFrame

_CONNECT_SECONDS, _SILENT_SECONDS = 10, 5  # After these a stream counts as dropped.
_FULL_RANGE = 2  # FFmpeg's number for a brightness of 0 to 255.
_IS_BT709 = {1: True, 5: False, 6: False}  # By FFmpeg's numbers for colour spaces.
# A live source must not be studied for seconds before its first frame. TCP loses no packets.
_LIVE_OPTIONS = {
    "formatprobesize": "8192",
    "analyzeduration": "200000",
    "fpsprobesize": "0",
    "rtsp_transport": "tcp",
}


class Video:
    """An open file, device or stream. Errors call it `name`, as its address may hold a password."""

    def __init__(
        self, address: str, name: str, *, live: bool, kind: str | None = None, **options: str
    ) -> None:
        """`kind` is FFmpeg's name for the format, and `options` are that format's."""
        try:
            import av
        except ImportError as error:
            raise InstallError(
                f"reading video needs PyAV ({error}). Install it with `pip install av`."
            ) from None

        self._name, self._errors, cause = name, av.FFmpegError, None
        timeout = (_CONNECT_SECONDS, _SILENT_SECONDS) if "://" in address and live else None
        try:
            self._container = av.open(
                address,
                format=kind,
                container_options=(_LIVE_OPTIONS if live else {}) | options,
                timeout=timeout,
                metadata_errors="replace",
            )
        except av.FFmpegError as error:
            cause = _cause(error)
        # Raised out here, so that the error does not carry PyAV's, which has the address.
        if cause:
            raise DataError(f"cannot open {name} as video: {cause}")
        if not self._container.streams.video:
            self.close()
            raise DataError(f"{name} has no video in it")
        self._stream = self._container.streams.video[0]
        self._stream.codec_context.options = {"max_pixels": str(limits.IMAGE_PIXELS)}

    @property
    def has_end(self) -> bool:
        """Whether it is a recording, which knows its length."""
        return bool(self._container.duration)

    def close(self) -> None:
        self._container.close()

    def frames(self, *, forgiving: bool) -> Iterator[tuple[float, VideoFrame]]:
        """Yield each frame with its seconds since the first.

        Packets that cannot be decoded are passed over until the first frame, since a stream may
        start anywhere. With `forgiving`, later ones are too.
        """
        interval, cause = 1 / float(self._stream.guessed_rate or 25), None
        seconds, stamp = -interval, None
        try:
            for packet in self._container.demux(self._stream):
                for frame in self._decoded(packet, forgiving or seconds < 0):
                    # Time stamps may be missing, or start again where two recordings were joined.
                    step = 0 if None in (stamp, frame.time) else frame.time - stamp
                    seconds, stamp = seconds + (step if step > 0 else interval), frame.time
                    yield seconds, frame
        except self._errors as error:
            cause = _cause(error)
        if cause:
            raise DataError(f"{self._name} broke off after {max(seconds, 0):.1f} s: {cause}")

    def _decoded(self, packet: Any, forgiving: bool) -> list[Any]:
        try:
            return list(packet.decode())
        except self._errors:
            if forgiving:
                return []
            raise


def _cause(error: Any) -> str:
    """FFmpeg's reason alone. The error's whole text would have the address too."""
    return "it does not answer" if type(error).__name__ == "ExitError" else str(error.strerror)


def pixels_of(frame: VideoFrame) -> Bytes | Yuv420:
    """The upright frame. The usual YUV planes are not copied, and none go through RGB."""
    turns = round(frame.rotation / 90) % 4  # A phone stores its video as its sensor lies.

    def upright(plane: Bytes) -> Bytes:
        return np.ascontiguousarray(np.rot90(plane, turns)) if turns else plane

    if frame.format.is_rgb or frame.format.has_palette or len(frame.format.components) < 3:
        return upright(np.asarray(frame.to_ndarray(format="rgb24"), np.uint8))
    full_range = frame.format.name.startswith("yuvj") or frame.color_range == _FULL_RANGE
    is_bt709 = _IS_BT709.get(
        frame.colorspace, standard_by_size(frame.height, frame.width, full_range)
    )
    if frame.format.name not in ("yuv420p", "yuvj420p"):
        frame = frame.reformat(format="yuvj420p" if full_range else "yuv420p")
    y, u, v = (
        upright(
            np.ndarray((p.height, p.width, 1), np.uint8, p, strides=(p.line_size, 1, 1))  # type: ignore[arg-type]
        )
        for p in frame.planes
    )
    return Yuv420(y, u, v, full_range, is_bt709)
