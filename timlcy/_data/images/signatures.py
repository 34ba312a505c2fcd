"""Recognises encoded video and images by their first bytes.

The patterns are long enough that the pixels of a raw frame do not match one by chance.
"""

from __future__ import annotations

import re

SIGNATURE_BYTES = 16
_VIDEO = (
    rb"\0\0\0\x01[\x27\x47\x67][BMXdnz\xf4]",  # H.264, from its parameter set.
    rb"\0\0\0\x01(\x09[\x10\x30\xf0]\0\0|\x06\x05..\xdc\x45)",  # From a delimiter, or x264's note.
    rb"\0\0\0\x01(\x40\x01\x0c|\x46\x01\x10\0\0)",  # H.265.
    rb"\0\0\x01(\xb0.\0\0\x01|\xba[\x21\x44]|\xb3.......\0\0\x01)",  # MPEG-4, and MPEG-1 and 2.
    rb"G@[\0\x11][\x10\x30]",  # A transport stream.
    rb"....ftyp(?!hei|mif1|msf1|avi[fs])",  # MP4 and QuickTime. HEIC and AVIF are images.
    rb"RIFF....AVI |\x1aE\xdf\xa3|YUV4MPEG2|FLV\x01|OggS\0|DKIF\0\0",
    rb"--\w{3,10}\r\nCo",  # MJPEG in parts, as a web camera sends it.
)
_IMAGE = (
    rb"\xff\xd8\xff(\xe0..(JFIF|AVI1)|\xe1..Exif|\xe2..ICC|[\xdb\xfe]\0|\xc4[\0\x01])",
    rb"\x89PNG\r\n|RIFF....WEBP|GIF8[79]a|P[56]\n\d+ \d+\n",
)


def is_video(start: bytes) -> bool:
    return re.match(b"|".join(_VIDEO), start, re.DOTALL) is not None


def is_encoded(start: bytes) -> bool:
    """Whether a stream holds video or image files, and so no raw frames."""
    return is_video(start) or re.match(b"|".join(_IMAGE), start, re.DOTALL) is not None
