"""Helpers for the tests of datasets."""

import numpy as np

from oarlock import fluid


def variable(name, dtype="int64", width=None):
    """With no width, a slot of any length."""
    block = fluid.default_main_program().global_block()
    return block.create_var(name=name, shape=[-1, width or 1], dtype=dtype, lod_level=int(width is None))


def make_dataset(variables, files, kind="QueueDataset", **settings):
    """Each setting, such as batch_size=4, goes to its setter."""
    dataset = fluid.DatasetFactory().create_dataset(kind)
    dataset.set_use_var(variables)
    dataset.set_filelist(files)
    for name, value in settings.items():
        getattr(dataset, f"set_{name}")(value)
    if kind == "InMemoryDataset":
        dataset.load_into_memory()
    return dataset


def rows_of(tensor):
    values = np.array(tensor)
    if not tensor.lod():
        return values.reshape(len(values), -1).tolist()
    offsets, flat = tensor.lod()[0], values.ravel().tolist()
    return [flat[first:last] for first, last in zip(offsets, offsets[1:])]


def samples_of(dataset):
    """A tuple for each sample, with a list of values for each variable."""
    loader = fluid.reader.DataLoader.from_dataset(dataset, fluid.CPUPlace(), drop_last=False)
    return [sample for (feed,) in loader for sample in zip(*map(rows_of, feed.values()))]


def write(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def numbered_files(folder, counts):
    """MultiSlot files with one slot, which counts the samples from 0."""
    starts = np.cumsum([0, *counts])
    return [
        write(folder / f"part-{index}", "".join(f"1 {number}\n" for number in range(first, last)))
        for index, (first, last) in enumerate(zip(starts, starts[1:]))
    ]
