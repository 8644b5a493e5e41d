"""Trains on click logs day after day, with a table that grows and sheds rows. Kill it at any moment, and run it again.

    oarlock launch --servers 2 --trainers 2 train.py LOGS OUTPUT

LOGS/DAY/PASS/ holds the files of one pass, in Criteo's format; days and passes go in the order of names. Each pass
ends with a delta in OUTPUT/checkpoints. Each day ends with a model in OUTPUT/models/DAY, and a new base. Run it again
when more days have come, and it trains on those. Run with plain `python`, it is a job with the server inside it.
"""

import argparse
import sys
from pathlib import Path

import oarlock
import oarlock.fluid as fluid
from oarlock import fleet
from oarlock.data import Column, Delimited

INTEGERS, CATEGORIES, WIDTH = 13, 26, 8
SLOTS = INTEGERS + CATEGORIES
FORMAT = Delimited(
    [
        Column("label", "label"),
        *(Column(f"I{number}", "bucket", "ids") for number in range(INTEGERS)),
        *(Column(f"C{number}", "category", "ids") for number in range(CATEGORIES)),
    ]
)


def network():
    """Returns the inputs, the predicted probability of a click, and the loss."""
    ids, label = fluid.data("ids", [-1, SLOTS], "int64"), fluid.data("label", [-1, 1], "float32")
    rows = fluid.contrib.layers.sparse_embedding(
        ids, [1_000_000, WIDTH], entry=oarlock.CountFilterEntry(2), param_attr="table", click=label
    )
    logit = fluid.layers.fc(fluid.layers.fc(fluid.layers.reshape(rows, [-1, SLOTS * WIDTH]), 64, act="relu"), 1)
    loss = fluid.layers.mean(fluid.layers.sigmoid_cross_entropy_with_logits(logit, label))
    return [ids, label], fluid.layers.sigmoid(logit), loss


def entries(folder: Path) -> list[Path]:
    # Hadoop and Spark leave files such as _SUCCESS and .part-0.crc beside the data.
    found = sorted(folder.glob("[!._]*"))
    if not found:
        sys.exit(f"there is nothing in {folder}; the logs must lie in LOGS/DAY/PASS/")
    return found


def report(text: str) -> None:
    if fleet.is_first_worker():
        print(f"{text}: {len(oarlock.table('table'))} rows", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("logs", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--checkpoint-steps", type=int, default=1000, help="also write deltas this often inside a pass")
    arguments = parser.parse_args()
    days = entries(arguments.logs)

    fleet.init(fleet.PaddleCloudRoleMaker())
    fluid.default_startup_program().random_seed = 1
    inputs, click, loss = network()
    fleet.distributed_optimizer(fluid.optimizer.Adagrad(0.05)).minimize(loss)
    if fleet.is_server():
        fleet.init_server()
        fleet.run_server()
        return

    executor, program = fluid.Executor(), fleet.main_program
    fleet.init_worker()
    executor.run(fleet.startup_program)
    dataset = fluid.DatasetFactory().create_dataset("QueueDataset")
    dataset.set_use_var(inputs)
    dataset.set_batch_size(256)
    dataset.set_format(FORMAT)

    # The state names the last day that is closed, and the last pass that is done. Whatever came after the checkpoint is
    # simply done again: so the export, which can be repeated, comes before the save that records it.
    manager = oarlock.CheckpointManager(arguments.output / "checkpoints", keep=3, full_every=1000)
    state = {"day": "", "pass": ["", ""], **(manager.restore(executor, program, dataset) or {})}
    report(f"starting after {'/'.join(state['pass']).strip('/') or 'no pass'}")
    for day in days:
        if day.name <= state["day"]:
            continue
        for folder in entries(day):
            if [day.name, folder.name] <= state["pass"]:
                continue
            dataset.set_filelist(fleet.split_files([str(file) for file in entries(folder)]))
            executor.train_from_dataset(
                program, dataset, checkpoint=manager, checkpoint_steps=arguments.checkpoint_steps
            )
            state["pass"] = [day.name, folder.name]
            manager.save(executor, program, state, wait=False)
            report(f"day {day.name}, pass {folder.name}")
        if fleet.is_first_worker():
            oarlock.table("table").shrink(decay=0.9, min_score=0.2)
            fleet.save_inference_model(executor, arguments.output / "models" / day.name, ["ids"], [click])
        state["day"] = day.name
        manager.save(executor, program, state, full=True)
        report(f"day {day.name} is closed")
    report("finished")
    fleet.stop_worker()


if __name__ == "__main__":
    main()
