"""The pipe command."""

import paddle.fluid.incubate.data_generator as data_generator
import six

SLOTS, TABLE_ROWS = 3, 10007


def features(line):
    label, first, second, *words = six.ensure_str(line).split()
    ids = [[hash(str(slot) + word) % TABLE_ROWS] for slot, word in enumerate(words)]
    return [[float(first), float(second)], *ids, [int(label)]]


class Generator(data_generator.MultiSlotDataGenerator):
    def generate_sample(self, line):
        def samples():
            # These are not the variables' names: slots match by position.
            yield zip(["dense_feature", "a", "b", "c", "click"], features(line))

        return samples


if __name__ == "__main__":
    Generator().run_from_stdin()
