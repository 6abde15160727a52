"""tf.data's vocabulary: from_tensor_slices, batch and repeat."""

import batchloom as bl

dataset = bl.Dataset.from_tensor_slices(([0, 1, 2, 3], ["a", "b", "c", "d"]))

for numbers, letters in dataset.batch(1).as_numpy_iterator():
    assert numbers.shape == (1,) and letters.dtype == object and type(letters[0]) is str
    print(numbers, letters)

assert len(list(dataset.batch(2))) == 2
assert len(list(dataset.repeat(2))) == 8
assert [letters.tolist() for _, letters in dataset.batch(2).repeat(2)] == [["a", "b"], ["c", "d"]] * 2
