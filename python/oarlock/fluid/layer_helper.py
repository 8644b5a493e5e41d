"""What every layer does: name its variables as Fluid does, make its parameters, and append its ops."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from oarlock.fluid import unique_name
from oarlock.fluid._constants import FLOATS, constant_attributes
from oarlock.fluid._dtypes import VarType, convert_np_dtype_to_dtype_
from oarlock.fluid.framework import (
    Operator,
    Parameter,
    Program,
    Variable,
    default_main_program,
    default_startup_program,
)
from oarlock.fluid.initializer import Constant, Initializer, Xavier
from oarlock.fluid.param_attr import ParamAttr

__all__ = ["LayerHelper"]


class LayerHelper:
    """Takes the layer's own arguments as keywords: it reads `name`, `input`, `param_attr`, `bias_attr` and `act`."""

    def __init__(self, layer_type: str, **kwargs: Any) -> None:
        self.layer_type = layer_type
        self.kwargs = kwargs
        self.name: str = kwargs.get("name") or unique_name.generate(layer_type)

    @property
    def main_program(self) -> Program:
        return default_main_program()

    @property
    def startup_program(self) -> Program:
        return default_startup_program()

    @property
    def param_attr(self) -> Any:
        return self.kwargs.get("param_attr")

    @property
    def bias_attr(self) -> Any:
        return self.kwargs.get("bias_attr")

    def multiple_input(self, input_param_name: str = "input") -> list[Variable]:
        given = self.kwargs.get(input_param_name, [])
        return list(given) if isinstance(given, list | tuple) else [given]

    def input(self, input_param_name: str = "input") -> Variable:
        inputs = self.multiple_input(input_param_name)
        if len(inputs) != 1:
            raise ValueError(f"{self.layer_type} takes one variable as its {input_param_name}, not {len(inputs)}")
        return inputs[0]

    def input_dtype(self, input_param_name: str = "input") -> VarType | None:
        dtypes = {variable.dtype for variable in self.multiple_input(input_param_name)}
        if len(dtypes) > 1:
            raise ValueError(f"the variables of {self.layer_type}'s {input_param_name} differ in type")
        return dtypes.pop() if dtypes else None

    def multiple_param_attr(self, length: int) -> list[ParamAttr]:
        """One for each of `length` inputs."""
        attrs = list(self.param_attr) if isinstance(self.param_attr, list | tuple) else [self.param_attr]
        if len(attrs) not in (1, length):
            raise ValueError(f"{self.layer_type} has {length} inputs, but {len(attrs)} param_attr")
        return [ParamAttr._to_attr(attr) for attr in (attrs * length)[:length]]

    def iter_inputs_and_params(self, input_param_name: str = "input") -> Iterator[tuple[Variable, ParamAttr]]:
        inputs = self.multiple_input(input_param_name)
        return zip(inputs, self.multiple_param_attr(len(inputs)))

    def get_parameter(self, name: str) -> Parameter:
        found = self.main_program.global_block().var(name)
        if not isinstance(found, Parameter):
            raise ValueError(f"'{name}' is not a parameter")
        return found

    def create_or_get_global_variable(self, name: str, **description: Any) -> tuple[Variable, bool]:
        """Also says whether it is new."""
        block = self.main_program.global_block()
        if block.has_var(name):
            return block.var(name), False
        return self.create_global_variable(name=name, **description), True

    def append_op(self, *args: Any, **kwargs: Any) -> Operator:
        return self.main_program.current_block().append_op(*args, **kwargs)

    def create_variable(self, **description: Any) -> Variable:
        return self.main_program.current_block().create_var(**description)

    def create_variable_for_type_inference(self, dtype: Any = "float32", stop_gradient: bool = False) -> Variable:
        name = unique_name.generate(f"{self.name}.tmp")
        return self.create_variable(name=name, dtype=dtype, stop_gradient=stop_gradient)

    def create_global_variable(self, persistable: bool = False, **description: Any) -> Variable:
        return self.main_program.global_block().create_var(persistable=persistable, **description)

    def set_variable_initializer(self, var: Variable, initializer: Initializer) -> None:
        block = self.startup_program.global_block()
        initializer(block.create_var(name=var.name, shape=var.shape, dtype=var.dtype, persistable=True), block)

    def create_parameter(
        self,
        attr: Any,
        shape: Sequence[int],
        dtype: Any = "float32",
        is_bias: bool = False,
        default_initializer: Initializer | None = None,
    ) -> Parameter:
        attr = ParamAttr._to_attr(attr)
        name = attr.name or unique_name.generate(f"{self.name}.{'b' if is_bias else 'w'}")
        shape, dtype = tuple(int(size) for size in shape), convert_np_dtype_to_dtype_(dtype)
        if any(size <= 0 for size in shape):
            raise ValueError(f"the parameter '{name}' needs known, positive sizes, but would have the shape {shape}")

        main, startup = self.main_program.global_block(), self.startup_program.global_block()
        for earlier in (block.var(name) for block in (main, startup) if block.has_var(name)):
            if (earlier.shape, earlier.dtype) != (shape, dtype):
                raise ValueError(
                    f"'{name}' is already {earlier.dtype.name} {earlier.shape}, "
                    f"so a parameter of {dtype.name} {shape} cannot share its name"
                )
        if not startup.has_var(name):
            is_weight = not is_bias and dtype in FLOATS
            initializer = attr.initializer or default_initializer or (Xavier() if is_weight else Constant())
            initializer(startup.create_parameter(name=name, shape=shape, dtype=dtype), startup)
        if isinstance(shared := main.vars.get(name), Parameter):
            return shared  # Its first use decides its rate and its regularizer.
        return main.create_parameter(
            name=name,
            shape=shape,
            dtype=dtype,
            trainable=attr.trainable,
            optimize_attr={"learning_rate": attr.learning_rate},
            regularizer=attr.regularizer,
            do_model_average=attr.do_model_average,
        )

    def append_bias_op(self, input_var: Variable, dim_start: int = 1, dim_end: int | None = None) -> Variable:
        if self.bias_attr is False:
            return input_var
        bias = self.create_parameter(self.bias_attr, input_var.shape[dim_start:dim_end], input_var.dtype, is_bias=True)
        return self._apply("elementwise_add", {"X": input_var, "Y": bias}, {"axis": dim_start})

    def append_activation(self, input_var: Variable) -> Variable:
        activation = self.kwargs.get("act")
        if activation is None:
            return input_var
        if not isinstance(activation, str):
            raise TypeError(f"act must be the name of an activation, such as 'relu', not {activation!r}")
        return self._apply(activation, {"X": input_var})

    def _int32(self, number: int) -> Variable:
        unique_name.generate("fill_constant")  # Fluid calls that layer here, and so the names of later ones move on.
        constant = self._apply("fill_constant", {}, {"shape": [1], **constant_attributes(number, "int32")})
        constant.stop_gradient = True
        return constant

    def _apply(
        self, op: str, inputs: dict[str, Any], attrs: dict[str, Any] | None = None, /, **outputs: Variable | None
    ) -> Variable:
        """Appends an op and returns its first output. An output given as None is made; the default is `Out=None`."""
        return self._apply_all(op, inputs, attrs, **(outputs or {"Out": None}))[0]

    def _apply_all(
        self, op: str, inputs: dict[str, Any], attrs: dict[str, Any] | None = None, /, **outputs: Variable | None
    ) -> list[Variable]:
        for slot, given in inputs.items():
            for each in given if isinstance(given, list) else [given]:
                if not isinstance(each, Variable):
                    raise TypeError(f"{self.layer_type} needs a Variable as its {slot}, not {type(each).__name__}")
        for name, value in (attrs or {}).items():
            if any(isinstance(each, Variable) for each in (value if isinstance(value, list | tuple) else [value])):
                raise TypeError(f"{self.layer_type} needs plain numbers as its {name}, not a Variable")
        made = {
            slot: self.create_variable_for_type_inference() if var is None else var for slot, var in outputs.items()
        }
        self.append_op(type=op, inputs=inputs, outputs=made, attrs=attrs or {})
        return list(made.values())
