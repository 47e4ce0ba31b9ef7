"""How faults are written, on the command line and in a file."""

import pytest

from relgate.backends.local import faults
from relgate.backends.local.faults import Fault
from relgate.errors import GateError


def test_a_file_says_what_the_option_does(tmp_path):
    file = tmp_path / "faults.toml"
    file.write_text('[[faults]]\nkind = "throttling"\nregion = "us-east-1"\ntimes = 2\n')
    wanted = Fault(kind="throttling", region="us-east-1", times=2)
    assert faults.read(["throttling, region=us-east-1,times=2"], file) == [wanted, wanted]
    file.write_text('[[faults]]\nkind = "throtling"\n')
    with pytest.raises(GateError, match=r'faults number 1: .* Did you mean "throttling"'):
        faults.read([], file)


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("no-capcity", 'Did you mean "no-capacity"'),
        ("pending,regoin=us-east-1", 'Did you mean "region"'),
        ("pending,region=us-east1", 'Did you mean "us-east-1"'),
        ("pending,type=ml.c5.xlarg", 'Did you mean "ml.c5.xlarge"'),
        ("throttling,operation=StopTraining", 'Did you mean "StopTrainingJob"'),
        ("pending,times=0", "a whole number from 1"),
        ("pending,after=soon", 'after cannot be "soon"'),
        ("pending,times", "give times one value"),
        ("quota,limit=1", "needs both"),
        ("internal-error,operation=Search", "http=500"),
    ],
)
def test_a_miswritten_fault_is_refused(spec, words):
    with pytest.raises(GateError, match=words):
        faults.read([spec], None)
