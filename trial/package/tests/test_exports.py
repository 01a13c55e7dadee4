from gpu_trial import measure


def test_memory_and_precision():
    measure.write_note('exports', measure.effects_of_exports())
