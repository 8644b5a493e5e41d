"""Loads saved folders in a plain process, and reports how well each predicts."""

import sys

import ctr
import paddle.fluid as fluid

executor = fluid.Executor(fluid.CPUPlace())
for folder in sys.argv[1:]:
    program = fluid.framework.Program()
    with fluid.scope_guard(fluid.core.Scope()), fluid.framework.program_guard(program, fluid.framework.Program()):
        with fluid.unique_name.guard():
            words = ctr.inputs()
            _, _, auc, accuracy = ctr.network(words)
        fluid.io.load_persistables(executor=executor, dirname=folder, main_program=program)
        ctr.reset_auc(fluid.global_scope())
        print("accuracy", ctr.test_accuracy(executor, program, words, accuracy))
