import os

from gpu_trial import measure


def test_passes_without_its_gpu():
    # An empty value would count as asking for the CPU. This one is a GPU that has gone.
    os.environ['CUDA_VISIBLE_DEVICES'] = 'GPU-00000000-0000-0000-0000-000000000000'
    measure.write_note('fallback', measure.process())
