import pytest
from gpu_trial import measure


@pytest.mark.multiaccelerator
def test_computes_on_all_gpus():
    measure.write_note('all-gpus', measure.process())
