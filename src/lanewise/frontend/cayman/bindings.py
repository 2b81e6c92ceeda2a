"""The resources bound to a Cayman program. Any method may raise LaunchError."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from lanewise.builtins.textures import Texture
from lanewise.ir import Location, Value
from lanewise.isa.cayman.program import GprOperand


class FetchFormat(NamedTuple):
    """The element format of a fetch buffer."""

    width: int  # bits per component
    components: int
    kind: str  # "FLOAT", or one of NUMBER_FORMATS
    signed: bool


class FetchBuffer(NamedTuple):
    base: Value
    stride: int
    format: FetchFormat | None  # used by fetches that set USE_CONST_FIELDS


class CaymanBindings(ABC):
    indexed_registers = range(128)  # the registers addressable through A0.x

    @abstractmethod
    def get_location(self, offset: int) -> Location:
        """Return the source location of the instruction at byte `offset`."""

    @abstractmethod
    def get_initial_register(self, register: GprOperand) -> Value:
        """Return the I32 value of `register` at program entry."""

    @abstractmethod
    def get_lane_id(self) -> Value:
        """Return the work-item's lane index in its wavefront, as an I32."""

    @abstractmethod
    def load_constant(self, buffer: int, dword: Value) -> Value: ...

    @abstractmethod
    def get_lds_base(self) -> Value: ...

    @abstractmethod
    def get_fetch_buffer(self, resource: int) -> FetchBuffer: ...

    @abstractmethod
    def get_rat_base(self, resource: int) -> Value:
        """Return the base pointer of the random-access target (RAT) `resource`."""

    @abstractmethod
    def get_texture(self, name: str) -> Texture:
        """Return the texture `name`: "t0" and so on, or "rat0" for a typed store."""

    @abstractmethod
    def get_sampler_bits(self, number: int) -> int:
        """Return sampler `number` in OpenCL's bit encoding."""

    def intercept_store(self, address: Value, words: Sequence[Value]) -> Value:
        """Optionally handle a four-channel RAT store; return a BOOL that is true if handled."""
        return address.builder.false
