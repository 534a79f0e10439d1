"""torch's tensors as buffers."""

import gc

import pytest

import psclient

torch = pytest.importorskip("torch")


@pytest.mark.parametrize(
    "dtype", "float32 float64 float16 bfloat16 int64 int32 int16 int8 uint8 bool".split()
)
def test_a_tensor_is_read_and_written_in_place(client, dtype):
    values = torch.tensor([1, 0, 5]).to(getattr(torch, dtype))
    whole = torch.zeros(5, dtype=values.dtype)
    client.declare_dense("v", values.shape, values=values).get(whole[1:4]).result()
    assert whole.tolist() == [0, *values.tolist(), 0]


def test_a_parameter_and_tensors_of_ids_are_buffers(client):
    table, rows = client.declare_table("t", 2), torch.nn.Parameter(torch.zeros(1, 2))
    table.assign(torch.tensor([4]), torch.tensor([1.0, 2.0]))
    assert table.prefetch(torch.tensor([4]), rows).result() is rows
    assert rows.tolist() == [[1, 2]]
    assert table.prefetch(torch.tensor([], dtype=torch.int64)).result().shape == (0, 2)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: torch.zeros(4, dtype=torch.float64), "out must have the dtype float32, not torch.float64"),
        (lambda: torch.zeros(2, 2).T, "out must be contiguous"),
        (lambda: torch.zeros(1).expand(4), "out must be contiguous"),
        (lambda: torch.zeros(4, device="meta"), "out must be on the CPU, not on meta"),
        (lambda: torch.zeros(4).to_sparse(), "out must be a dense tensor"),
    ],
)
def test_an_unfit_tensor_is_refused(client, make, words):
    with pytest.raises(psclient.InvalidError, match=words):
        client.declare_dense("v", 4).get(make())


def test_a_tensor_whose_storage_was_freed_is_refused(client):
    tensor = torch.zeros(4)
    tensor.untyped_storage().resize_(0)
    with pytest.raises(psclient.InvalidError, match="no memory"):
        client.declare_dense("v", 4).get(tensor)


def test_a_tensors_memory_is_held_when_its_data_is_replaced(pair):
    from torch.multiprocessing.reductions import StorageWeakRef

    variable, out = pair[0].declare_dense("w", 4, optimizer="sgd"), torch.zeros(4)
    storage = StorageWeakRef(out.untyped_storage())
    pair[0].step()
    variable.get(out)  # waits for the other's step
    out.data = torch.zeros(1)
    gc.collect()
    assert not storage.expired()
    pair[1].step()
    pair[0].wait()
    assert storage.expired()


def test_the_package_does_not_import_torch(python):
    assert python("psclient.connect().close(); print('torch' in sys.modules)") == ["False"]
