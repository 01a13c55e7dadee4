import os

import pytest
from gpu_trial import measure

#: With so many tests, xdist hands some to each worker at the start.
TESTS = 4 * int(os.environ['GPU_TRIAL_WORKERS'])


@pytest.mark.parametrize('number', range(TESTS))
def test_computes(number):
    measure.write_note(f'worker-{os.getpid()}', measure.process())
