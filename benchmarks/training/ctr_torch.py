"""The workloads in PyTorch at its best: batches ready in memory, one lookup for all slots, sparse and fused updates."""

import torch
from torch.nn import functional
from workloads import CROSS_LAYERS, DENSE, ON_GPU, SLOTS, Model, auc, batches, from_command_line, report, time_passes


def linear(inputs: int, outputs: int, bias: bool = True) -> torch.nn.Linear:
    layer = torch.nn.Linear(inputs, outputs, bias)
    torch.nn.init.xavier_uniform_(layer.weight)
    if bias:
        torch.nn.init.zeros_(layer.bias)
    return layer


class Network(torch.nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.kind = model.kind
        widths = [model.width, 1] if model.kind == "deepfm" else [model.width]
        self.tables = [torch.nn.Embedding(model.rows, width, sparse=model.optimizer != "adam") for width in widths]
        for table in self.tables:
            torch.nn.init.uniform_(table.weight, -0.01, 0.01)
        sizes = (SLOTS * model.width + DENSE, *model.hidden)
        self.hidden = torch.nn.ModuleList(linear(*pair) for pair in zip(sizes, sizes[1:]))
        crosses = range(CROSS_LAYERS if model.kind == "dcn" else 0)
        self.last = linear(sizes[-1] + (sizes[0] if crosses else 0), 2 if model.kind == "dnn" else 1)
        self.crosses = torch.nn.ModuleList(linear(sizes[0], 1, bias=False) for _ in crosses)
        self.cross_biases = torch.nn.ParameterList(torch.zeros(sizes[0]) for _ in crosses)

    def forward(self, dense: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
        vectors = self.tables[0](ids)
        x = first = crossed = torch.cat([vectors.flatten(1), dense], 1)
        for layer in self.hidden:
            x = layer(x).relu_()
        for cross, bias in zip(self.crosses, self.cross_biases):
            crossed = torch.addcmul(crossed + bias, first, cross(crossed))
        logits = self.last(torch.cat([crossed, x], 1) if self.kind == "dcn" else x)
        if self.kind != "deepfm":
            return logits
        pairs = vectors.sum(1).square() - vectors.square().sum(1)
        return logits + self.tables[1](ids).sum(1) + 0.5 * pairs.sum(1, keepdim=True)

    def loss(self, dense: torch.Tensor, ids: torch.Tensor, label: torch.Tensor) -> torch.Tensor:
        if self.kind == "dnn":
            return functional.cross_entropy(self(dense, ids), label[:, 0], reduction="sum")
        return functional.binary_cross_entropy_with_logits(self(dense, ids), label.float(), reduction="sum")

    def scores(self, dense: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
        return self(dense, ids).softmax(1)[:, 1] if self.kind == "dnn" else self(dense, ids)[:, 0]


def make_optimizers(model: Model, network: Network) -> list[torch.optim.Optimizer]:
    tables, weights = [table.weight for table in network.tables], list(network.parameters())
    if model.optimizer == "adagrad":
        return [torch.optim.Adagrad(tables + weights, model.rate, eps=1e-6)]
    if model.optimizer == "adam":
        return [torch.optim.Adam(tables + weights, model.rate, fused=True)]
    return [torch.optim.SparseAdam(tables, model.rate), torch.optim.Adam(weights, model.rate, fused=True)]


def main() -> None:
    workload, folder = from_command_line()
    torch.manual_seed(1)
    torch.set_num_threads(workload.threads)
    torch.set_flush_denormal(True)
    device = "cuda" if ON_GPU else "cpu"
    network = Network(workload.model).to(device)
    optimizers = make_optimizers(workload.model, network)
    train = [tuple(map(torch.from_numpy, batch)) for batch in batches(folder, "train", workload.batch)]
    if ON_GPU:
        train = [tuple(column.pin_memory() for column in batch) for batch in train]
    test = batches(folder, "test", 1000)

    def one_pass() -> None:
        for batch in train:
            network.loss(*(column.to(device, non_blocking=True) for column in batch)).backward()
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()
        if ON_GPU:
            torch.cuda.synchronize()

    one_pass()
    with torch.no_grad():
        inputs = ([torch.from_numpy(column).to(device) for column in batch[:2]] for batch in test)
        scores = [network.scores(*each).cpu().numpy() for each in inputs]
    report(time_passes(one_pass, len(train) * workload.batch), auc(scores, [batch[2] for batch in test]))


if __name__ == "__main__":
    main()
