"""Helpers that read the files of an offline W&B run."""

import json
import struct

# The run file has the LevelDB log format: a file header, then blocks of record fragments.
HEADER_SIZE = 7
BLOCK_SIZE = 32768
FULL_FRAGMENT, LAST_FRAGMENT = 1, 4


def read_records(directory, record_type):
    """Return the records of `record_type` from the only offline run in `directory`."""
    from wandb.proto.wandb_internal_pb2 import Record

    (path,) = directory.glob("wandb/offline-run-*/*.wandb")
    content, offset, payload, records = path.read_bytes(), HEADER_SIZE, b"", []
    while offset + HEADER_SIZE <= len(content):
        if (bytes_to_block_end := -offset % BLOCK_SIZE) < HEADER_SIZE:
            offset += bytes_to_block_end
        _, length, fragment_type = struct.unpack_from("<IHB", content, offset)
        offset += HEADER_SIZE
        payload += content[offset : offset + length]
        offset += length
        if fragment_type in (FULL_FRAGMENT, LAST_FRAGMENT):
            records.append(Record.FromString(payload))
            payload = b""
    return [getattr(record, record_type) for record in records if record.HasField(record_type)]


def decode_items(items):
    """Convert a record's key-value items to a dictionary."""
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def read_history(directory):
    """Return the logged rows of the offline run in `directory`."""
    return [decode_items(row.item) for row in read_records(directory, "history")]
