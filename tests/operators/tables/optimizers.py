"""Each rule takes the parameter, the gradient and the accumulators, and gives the new parameter and accumulators."""

import numpy as np

from operators.rows import Floats, Op, Sparse, case, positive

SHAPE = (700, 5)  # More than one block of a sweep.
GRADIENTS = [SHAPE, Sparse(SHAPE, [699, 3, 409, 3, 0, 408]), Sparse(SHAPE, [])]


def sgd(Param, Grad, LearningRate):
    return (Param - LearningRate * Grad,)


def momentum(Param, Grad, LearningRate, Velocity, mu, use_nesterov=False):
    velocity = mu * Velocity + Grad
    return Param - LearningRate * (Grad + mu * velocity if use_nesterov else velocity), velocity


def lars(Param, Grad, LearningRate, Velocity, mu, lars_coeff, lars_weight_decay):
    size, slope = np.linalg.norm(Param), np.linalg.norm(Grad)
    rate = LearningRate * lars_coeff * size / (slope + lars_weight_decay * size) if slope else LearningRate
    velocity = mu * Velocity + rate * (Grad + lars_weight_decay * Param)
    return Param - velocity, velocity


def adagrad(Param, Grad, LearningRate, Moment, epsilon, decay=None):
    moment = Moment + Grad**2 if decay is None else decay * Moment + (1 - decay) * Grad**2
    return Param - LearningRate * Grad / (np.sqrt(moment) + epsilon), moment


def moments(Grad, Moment1, Moment2, beta1, beta2):
    return beta1 * Moment1 + (1 - beta1) * Grad, beta2 * Moment2 + (1 - beta2) * Grad**2


def named_rows(Grad, before, after):
    return [np.where(Grad.any(axis=1, keepdims=True), new, old) for old, new in zip(before, after)]


def adam(Param, Grad, LearningRate, Moment1, Moment2, Beta1Pow, Beta2Pow, beta1, beta2, epsilon, lazy_mode):
    mean, square = moments(Grad, Moment1, Moment2, beta1, beta2)
    rate = LearningRate * np.sqrt(1 - Beta2Pow) / (1 - Beta1Pow)
    state = [Param - rate * mean / (np.sqrt(square) + epsilon), mean, square]
    state = named_rows(Grad, [Param, Moment1, Moment2], state) if lazy_mode else state
    return *state, Beta1Pow * beta1, Beta2Pow * beta2


def lamb(Param, Grad, LearningRate, Moment1, Moment2, Beta1Pow, Beta2Pow, beta1, beta2, epsilon, weight_decay):
    mean, square = moments(Grad, Moment1, Moment2, beta1, beta2)
    step = mean / (np.sqrt(square) + epsilon) + weight_decay * Param
    return Param - LearningRate * np.linalg.norm(Param) / np.linalg.norm(step) * step, mean, square, Beta1Pow, Beta2Pow


def adamax(Param, Grad, LearningRate, Moment, InfNorm, Beta1Pow, beta1, beta2, epsilon):
    mean, peak = beta1 * Moment + (1 - beta1) * Grad, np.maximum(np.abs(Grad), beta2 * InfNorm + epsilon)
    return Param - LearningRate / (1 - Beta1Pow) * mean / peak, mean, peak, Beta1Pow


def adadelta(Param, Grad, AvgSquaredGrad, AvgSquaredUpdate, rho, epsilon):
    gradients = rho * AvgSquaredGrad + (1 - rho) * Grad**2
    steps = rho * AvgSquaredUpdate + (1 - rho) * (AvgSquaredUpdate + epsilon) / (gradients + epsilon) * Grad**2
    return Param - np.sqrt((steps + epsilon) / (gradients + epsilon)) * Grad, gradients, steps


def rmsprop(Param, Grad, LearningRate, Moment, MeanSquare, MeanGrad, decay, epsilon, momentum, centered):
    mean, square = moments(Grad, MeanGrad, MeanSquare, decay, decay)
    velocity = momentum * Moment + LearningRate * Grad / np.sqrt(square - centered * mean**2 + epsilon)
    return Param - velocity, velocity, square, mean if centered else MeanGrad


def ftrl(Param, Grad, LearningRate, SquaredAccumulator, LinearAccumulator, l1, l2, lr_power):
    squares = SquaredAccumulator + Grad**2
    linear = LinearAccumulator + Grad - (squares**-lr_power - SquaredAccumulator**-lr_power) / LearningRate * Param
    shrunk = (np.sign(linear) * l1 - linear) / (squares**-lr_power / LearningRate + 2 * l2)
    state = [np.where(np.abs(linear) > l1, shrunk, 0), squares, linear]
    return named_rows(Grad, [Param, SquaredAccumulator, LinearAccumulator], state)


def rule(name, reference, accumulators, *settings):
    state = {slot: positive(1) if slot.endswith("Pow") else positive(*SHAPE) for slot in accumulators.split()}
    state.update({} if name == "adadelta" else {"LearningRate": Floats((1,), 0.2, 0.4)})
    cases = [case(Param=SHAPE, Grad=gradient, **state, **attrs) for attrs in settings for gradient in GRADIENTS]
    rejects = {
        "the parameter's shape": {**cases[0], "Grad": (5, 700)},
        "row 700 at position 1 is outside": {**cases[0], "Grad": Sparse(SHAPE, [1, 700])},
    }
    outputs = ("Param", *accumulators.split())
    unpacked = reference if accumulators else lambda **arguments: reference(**arguments)[0]
    return Op(name, unpacked, cases, rejects, outputs, gradients=())


BETAS = {"beta1": 0.75, "beta2": 0.875, "epsilon": 0.125}
ADAM = "Moment1 Moment2 Beta1Pow Beta2Pow"
RMSPROP = {"decay": 0.75, "epsilon": 1.0, "momentum": 0.5}

OPS = [
    rule("sgd", sgd, "", {}),
    rule("momentum", momentum, "Velocity", {"mu": 0.75}, {"mu": 0.75, "use_nesterov": True}),
    rule("lars_momentum", lars, "Velocity", {"mu": 0.75, "lars_coeff": 0.125, "lars_weight_decay": 0.25}),
    rule("adagrad", adagrad, "Moment", {"epsilon": 0.125}),
    rule("decayed_adagrad", adagrad, "Moment", {"epsilon": 0.125, "decay": 0.75}),
    rule("adam", adam, ADAM, {**BETAS, "lazy_mode": False}, {**BETAS, "lazy_mode": True}),
    rule("lamb", lamb, ADAM, {**BETAS, "weight_decay": 0.25}),
    rule("adamax", adamax, "Moment InfNorm Beta1Pow", BETAS),
    rule("adadelta", adadelta, "AvgSquaredGrad AvgSquaredUpdate", {"rho": 0.75, "epsilon": 0.125}),
    rule("rmsprop", rmsprop, "Moment MeanSquare MeanGrad", *({**RMSPROP, "centered": on} for on in (False, True))),
    rule(
        "ftrl",
        ftrl,
        "SquaredAccumulator LinearAccumulator",
        *({"l1": 0.25, "l2": 0.5, "lr_power": power} for power in (-0.5, -0.75)),
    ),
]
