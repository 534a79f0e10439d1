"""Ids of any integer type, and the ids of strings."""

import array

import numpy as np
import pytest
import xxhash

import psclient

LARGE = 2**63 + 5


@pytest.mark.parametrize(
    "ids, expected",
    [
        ([LARGE, -1], [1, 2]),
        ([[3], [2**64 - 1]], [[3], [2]]),
        ((np.uint64(LARGE), np.int8(3)), [1, 3]),
        (np.array([[3, LARGE], [0, 3]], np.uint64).T, [[3, 0], [1, 3]]),
        (np.array([3, 0, -1], ">i2")[::-2], [2, 3]),
        (np.frombuffer(b"\0" + np.int64(3).tobytes(), np.int64, offset=1), [3]),
        (np.uint8(3), 3),
        (array.array("i", [-1]), [2]),
    ],
    ids=["list", "nested", "scalars", "transposed", "big-endian", "unaligned", "scalar", "array"],
)
def test_an_id_is_its_64_bits_in_any_type_and_layout(client, ids, expected):
    table = client.declare_table("t", 1)
    table.assign(np.array([LARGE - 2**64, -1, 3]), np.array([1, 2, 3], np.float32))
    assert table.prefetch(ids).result()[..., 0].tolist() == expected


@pytest.mark.parametrize(
    "ids, error, message",
    [
        ([2**64], psclient.InvalidError, "more than 64 bits"),
        ([-(2**63) - 1], psclient.InvalidError, "more than 64 bits"),
        ([1.5], TypeError, "'float' object"),
        (["film"], TypeError, "hash_ids"),
        (np.array([True]), psclient.InvalidError, "not bool"),
        (memoryview(bytes(8)), psclient.InvalidError, "not the format 'B'"),
    ],
)
def test_what_is_no_id_is_refused(client, ids, error, message):
    with pytest.raises(error, match=message):
        client.declare_table("t", 1).prefetch(ids)


def test_a_strings_id_is_the_xxh64_of_its_utf_8():
    texts = ["", "Monday", "naïve 映画", "a\0b", "x" * 1000]
    expected = np.array([xxhash.xxh64_intdigest(text.encode()) for text in texts], np.uint64).view(np.int64)
    for given in texts, np.array(texts), [text.encode() for text in texts], iter(texts):
        assert np.array_equal(psclient.hash_ids(given), expected)
    assert psclient.hash_ids("") == 0xEF46DB3751D8E999 - 2**64  # from xxHash's own tests
    assert psclient.hash_ids([texts[:2], texts[2:4]]).tolist() == expected[:4].reshape(2, 2).tolist()
    assert psclient.hash_ids([]).shape == (0,)


@pytest.mark.parametrize("texts", [["a", None], ["a", 7], [["a"], ["b", "c"]]])
def test_only_strings_are_hashed(texts):
    with pytest.raises(TypeError, match="only str and bytes"):
        psclient.hash_ids(texts)
