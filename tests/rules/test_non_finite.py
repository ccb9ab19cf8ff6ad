from types import SimpleNamespace

import pytest

from irscope.analysis.faults import PlacedFault
from irscope.model.faults import Fault
from irscope.rules.non_finite import describe

ELEMENT = {"tensor": "out_ptr0", "dtype": "float16", "shape": "8_512", "element": "3_17", "elements": 4096}


@pytest.mark.parametrize(
    ("fault", "sentences"),
    [
        (
            {
                "op": "sqrt",
                "facts": {"value": "nan", "cause": "computed", "reached": "loss", "count": 1200, **ELEMENT},
                "values": {"operand_0": -0.005},
            },
            "the `sqrt` of −0.005 in `fused` made a NaN. The first of 1,200 is element [3, 17] of `out_ptr0`, "
            "float16[8, 512]. It reached the loss.",
        ),
        (
            {"op": "sqrt", "facts": {"value": "nan", "cause": "computed"}},  # as after --redact
            "the `sqrt` in `fused` made a NaN from finite inputs.",
        ),
        (
            {"op": "exp", "facts": {"value": "nan", "made": "inf", "cause": "computed"}, "values": {"operand_0": 90.0}},
            "the `exp` of 90 in `fused` made +inf, which became a NaN.",
        ),
        (
            {
                "op": "subtraction",
                "facts": {"value": "nan", "cause": "mask", "mask": "masked_fill"},
                "values": {"operand_0": "-inf", "operand_1": "-inf"},
            },
            "the subtraction of −inf and −inf in `fused` made a NaN from the infinity of a mask, which `masked_fill` "
            "wrote.",
        ),
        (
            {"operator": "aten::_to_copy", "facts": {"value": "nan", "cause": "host", "reached": "argmax"}},
            "a NaN came in with the host's data, through `aten::_to_copy`. It reached `argmax`.",
        ),
        (
            {"op": "store", "facts": {"value": "nan", "cause": "unwritten", "reached": "loss"}},
            "the store in `fused` left part of its output unwritten, and that memory held a NaN. It reached the loss. "
            "Widen its grid or its mask, or allocate it with `torch.zeros`.",
        ),
        (
            {"operator": "aten::mm", "facts": {"value": "inf", "cause": "computed", "dtype": "float16"}},
            "`aten::mm` made +inf from finite inputs. float16 ends at 65,504, so compute it in bfloat16 or float32.",
        ),
        (
            {"facts": {"value": "inf", "cause": "unchecked"}},
            "the loss held +inf that no checked launch had written. "
            "A CUDA graph, or an unchecked kernel or step made it.",
        ),
    ],
)
def test_each_cause_has_its_words(fault, sentences):
    kernel = SimpleNamespace(name="fused") if "op" in fault else None
    assert describe(PlacedFault(Fault("nan", **fault), kernel, 7, None, None, None, None, None)) == sentences
