"""Downloads its rows, and feeds sizes other than it declared: `declared_sizes.py URL MD5`."""

import sys

import numpy as np
import paddle
import paddle.fluid as fluid
from paddle.fluid.incubate.fleet.base import role_maker
from paddle.fluid.incubate.fleet.parameter_server.distribute_transpiler import fleet

fleet.init(role_maker.PaddleCloudRoleMaker())
loose = fluid.layers.data(name="loose", shape=[2], dtype="float32")
checked = fluid.data(name="checked", shape=[-1, 2], dtype="float32")
x = fluid.layers.concat([fluid.layers.reduce_sum(loose, dim=1, keep_dim=True), checked], axis=1)
fleet.distributed_optimizer(fluid.optimizer.SGD(0.01)).minimize(fluid.layers.mean(fluid.layers.fc(x, 1)))
if fleet.is_server():
    fleet.init_server()
    fleet.run_server()
    sys.exit()

rows = np.loadtxt(paddle.dataset.common.download(sys.argv[1], "ctr", sys.argv[2]), "float32")
executor = fluid.Executor(fluid.CPUPlace())
fleet.init_worker()
executor.run(fleet.startup_program)
[joined] = executor.run(fleet.main_program, {"loose": rows, "checked": rows[:, :2]}, [x])
np.testing.assert_allclose(joined[:, 0], rows.sum(axis=1), rtol=1e-5)
print("trained on", len(joined), "rows")

# A `fluid.data` variable is held to its declaration, and a `layers.data` one only to what the ops can do with it.
for culprit, wrong in (("checked", rows), ("loose", rows.reshape(-1, 2, 3))):
    try:
        executor.run(fleet.main_program, {"loose": rows, "checked": rows[:, :2], culprit: wrong})
    except fluid.core.EnforceNotMet as error:
        assert f"feed '{culprit}'" in str(error), error
        print("refused", culprit)
fleet.stop_worker()
