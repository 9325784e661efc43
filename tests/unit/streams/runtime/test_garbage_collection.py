import gc

from wattsift.streams.runtime.garbage_collection import reduce_gc_frequency


def test_the_hosts_thresholds_and_frozen_objects_are_preserved():
    thresholds = gc.get_threshold()
    gc.freeze()
    try:
        with reduce_gc_frequency():
            assert gc.get_threshold()[0] > thresholds[0]
        assert gc.get_threshold() == thresholds
        assert gc.get_freeze_count() > 0
    finally:
        gc.unfreeze()
