"""What part of a step an op belongs to."""

import enum


class OpRole(enum.IntEnum):
    """The bits of an op's `op_role` attribute."""

    Forward = 0
    Backward = 1
    Optimize = 2
    RPC = 4
    Dist = 8
    LRSched = 16
    Loss = 256


TRAINING_ROLES = OpRole.Backward | OpRole.Optimize | OpRole.LRSched


class op_proto_and_checker_maker:
    """Where Fluid's scripts find the roles, and the names of the attributes that hold them."""

    OpRole = OpRole

    @staticmethod
    def kOpRoleAttrName() -> str:
        return "op_role"

    @staticmethod
    def kOpRoleVarAttrName() -> str:
        """The attribute in which an update op names its parameter and its gradient."""
        return "op_role_var"
