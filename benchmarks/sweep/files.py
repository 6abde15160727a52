"""A table of texts and numbers in each format, and its shuffled batches by hand."""

import numpy as np

from benchmarks.harness.definitions import Epochs
from benchmarks.harness.environments import WORK
from benchmarks.sweep.data import strings


def written(suffix, size):
    import pyarrow as pa
    import pyarrow.csv
    import pyarrow.feather
    import pyarrow.parquet

    path = WORK / "sweep" / f"{size}.{suffix}"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        columns, partial = strings(size), str(path.with_suffix(".partial"))
        if suffix == "jsonl":
            with open(partial, "w") as file:
                file.writelines(f'{{"text":"{text}","y":{y}}}\n' for text, y in zip(*columns.values(), strict=True))
        else:
            writers = {"csv": pa.csv.write_csv, "parquet": pa.parquet.write_table}
            writers.get(suffix, pa.feather.write_feather)(pa.table(columns), partial)
        path.with_suffix(".partial").rename(path)
    return str(path)


def by_hand(size, path):
    """Each epoch opens the file anew, as ours does in these cases."""
    import pyarrow as pa
    import pyarrow.csv
    import pyarrow.feather
    import pyarrow.json
    import pyarrow.parquet

    readers = {"csv": pa.csv.read_csv, "jsonl": pa.json.read_json, "parquet": pa.parquet.read_table}

    def epoch():
        table = readers.get(path.rpartition(".")[2], pa.feather.read_table)(path)
        columns = {name: table[name].to_numpy() for name in table.column_names}
        order = np.random.default_rng().permutation(len(table))
        for start in range(0, len(order), size):
            yield {name: column.take(order[start : start + size]) for name, column in columns.items()}

    return Epochs(epoch)
