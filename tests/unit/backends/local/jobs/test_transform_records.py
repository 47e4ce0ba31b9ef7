"""Splitting a transform job's input into the payloads of requests."""

import io
import struct

import pytest

from relgate.backends.local.jobs.records import BadInput, payloads

CONTENTS = [b"a", b"", b"four", b"eleven long"]
STORED = {
    "Line": [content + b"\n" for content in CONTENTS],
    "RecordIO": [
        struct.pack("<II", 0xCED7230A, len(text)) + text + b"\0" * (-len(text) % 4) for text in CONTENTS
    ],
    "TFRecord": [struct.pack("<QI", len(text), 0) + text + b"\0" * 4 for text in CONTENTS],
}


def split(content, split_type, *, multi_record=False, max_bytes=100):
    return list(payloads(io.BytesIO(content), split_type, multi_record=multi_record, max_bytes=max_bytes))


@pytest.mark.parametrize("split_type", STORED)
def test_a_single_binary_record_loses_its_framing_and_a_batch_keeps_it(split_type):
    stored = STORED[split_type]
    assert split(b"".join(stored), split_type) == (stored if split_type == "Line" else CONTENTS)
    room = len(b"".join(stored)) - 1
    assert split(b"".join(stored), split_type, multi_record=True, max_bytes=room) == [
        b"".join(stored[:3]),
        stored[3],
    ]


@pytest.mark.parametrize(
    ("content", "split_type", "says"),
    [
        (b"x" * 101, "None", "Too much data"),
        (b"x" * 100 + b"\n", "Line", "Too much data"),
        (b"not a record", "RecordIO", "not in the RecordIO format"),
        (b"not a record", "TFRecord", "Too much data"),
        (STORED["RecordIO"][3][:-2], "RecordIO", "middle of a record"),
        (STORED["TFRecord"][0][:5], "TFRecord", "middle of a record"),
    ],
)
def test_a_file_that_cannot_be_split_is_refused(content, split_type, says):
    with pytest.raises(BadInput, match=says):
        split(content, split_type)
