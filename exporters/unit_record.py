"""Reading, checking and writing a unit's record on the chip, as Routines.

A `model_unit` holds the very bytes of its file, which rbfpso/model/record.py describes. They are
little-endian on every chip, so each word passes through the header's `stored`. That swaps its bytes
on a big-endian chip, and compiles to nothing on any other.
"""

from rbfpso.exporters import guard
from rbfpso.exporters.program import Program
from rbfpso.exporters.routine import (
    Array,
    Bits,
    Builder,
    Cell,
    Constants,
    Op,
    Operand,
    Routine,
    Variable,
)
from rbfpso.model import Model
from rbfpso.model.record import RecordFormat

_POLYNOMIAL = Bits(0xEDB88320)  # of CRC-32, bit-reversed, as zlib has it
_UNIT = Variable("unit", "floats")
_FINGERPRINT, _CHECKSUM = (Variable(f"unit->{n}", "unsigned") for n in ("fingerprint", "checksum"))


class RecordBuilder(Builder):
    """Each public method gives the body of the function of that name in templates/c/unit.j2."""

    def __init__(self, model: Model) -> None:
        super().__init__(Program.of(model))
        self.count = model.network.output_weights.size
        form = RecordFormat(model)
        self.typical = form.decode(form.encode(model.calibrator.typical)).ravel().tolist()

    def crc(self) -> Routine:
        """`crc` is `so_far` after one more `word`, taken from its lowest bit up."""
        self.body = []
        start = Op("^", Variable("so_far", "unsigned"), Variable("word", "unsigned"))
        crc = self.set("crc", "unsigned", start)
        with self.loop(32, "bit"):
            is_odd = Op("!=", Op("&", crc, Bits(1)), Bits(0))
            self.set(
                "crc", "unsigned", Op("^", crc >> 1, Op("select", is_odd, _POLYNOMIAL, Bits(0)))
            )
        return self.body

    def checksum(self) -> Routine:
        """`crc` is the complement of the checksum of all that comes before it in the record."""
        self.body = []
        crc = self.set("crc", "unsigned", Op("crc", Bits(2**32 - 1), Op("stored", _FINGERPRINT)))
        with self.loop(self.count, "k") as k:
            self.set("crc", "unsigned", Op("crc", crc, Op("stored", Op("bits", _weight(k)))))
        return self.body

    def unit_check(self) -> Routine:
        self.body = []
        self.set("status", "short", Op("OK"))
        with self.when(Op("!=", Op("stored", _FINGERPRINT), Op("FINGERPRINT"))):
            self.set("status", "short", Op("UNIT_FOREIGN"))
        with self.when(Op("!=", Op("stored", _CHECKSUM), Op("checksum", _UNIT))):
            self.set("status", "short", Op("UNIT_DAMAGED"))
        return self.body

    def write_record(self) -> Routine:
        """From the array `w`."""
        self.body = []
        self.set(_FINGERPRINT.name, "unsigned", Op("stored", Op("FINGERPRINT")))
        with self.loop(self.count, "k") as k:
            self.set("unit->weights", "float", _reordered(Variable("w", "float", k)), k)
        self.set(_CHECKSUM.name, "unsigned", Op("stored", Op("checksum", _UNIT)))
        return self.body

    def typical_unit(self) -> Routine:
        self.body = [Array("w", "float", self.count)]
        table = Constants("typical", "float", self.typical)
        with self.loop(self.count, "k") as k:
            self.set("w", "float", Cell(table, k), k)
        self.do("write_record", _UNIT, Variable("w", "floats"))
        return self.body

    def predict_unit(self) -> Routine:
        self._point_at_weights()
        guard.guarded(self, Op("unit_network", Variable("w", "floats"), guard.SAFE, guard.Y))
        return self.body

    def predict_unit_q(self, network: Routine) -> Routine:
        self._point_at_weights()
        return self.body + network

    def _point_at_weights(self) -> None:
        """Starts a routine in which `w` is the record's weights in the chip's byte order."""
        self.body = [Array("swapped", "float", self.count)]
        self.set("w", "floats", Variable("unit->weights", "floats"))
        with self.when(Op("!=", Op("stored", Bits(1)), Bits(1))):
            with self.loop(self.count, "k") as k:
                self.set("swapped", "float", _reordered(_weight(k)), k)
            self.set("w", "floats", Variable("swapped", "floats"))


def _weight(index: Operand) -> Variable:
    return Variable("unit->weights", "float", index)


def _reordered(value: Operand) -> Op:
    return Op("from_bits", Op("stored", Op("bits", value)))
