"""Reads a file in the layout in which Paddle saves SelectedRows."""

import struct

import numpy as np


def varints(data):
    number = shift = 0
    for byte in data:
        number, shift = number | (byte & 127) << shift, shift + 7
        if byte < 128:
            yield number
            number = shift = 0


def read_table(path):
    """The rows by id."""
    data = path.read_bytes()
    version, n_ids = struct.unpack_from("<IQ", data)
    ids = np.frombuffer(data, "<i8", n_ids, 12).tolist()
    _, tensor_version, size = struct.unpack_from("<qIi", data, 12 + 8 * n_ids)
    start = 28 + 8 * n_ids
    dtype_tag, dtype, rows_tag, n_rows, width_tag, width = varints(data[start : start + size])
    assert (version, tensor_version, dtype_tag, dtype, rows_tag, width_tag) == (0, 0, 8, 5, 16, 16)
    rows = np.frombuffer(data, "<f4", offset=start + size).reshape(n_rows, width)
    return dict(zip(ids, rows[:n_ids].tolist(), strict=True))
