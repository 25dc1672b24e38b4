import io

import simloader
from simloader.advice.experiments.uncertainty import Extrapolation, Unmeasured
from simloader.advice.findings.in_prediction import Extrapolated
from simloader.advice.findings.in_recording import InOtherLoader
from simloader.advice.findings.memory_growth import CopyOnWrite, Growth
from simloader.advice.findings.silent_faults import IdleWorkers
from simloader.scenario.schema import Origin
from simloader.views.screens.tuning import tuning_caveats
from simloader.views.summarizing import worded


def test_every_extrapolation_has_a_sentence_of_its_own():
    assert len({Extrapolated((Extrapolation(each, 2),)).sentence for each in Unmeasured}) == len(Unmeasured)


def test_another_loaders_finding_keeps_its_code_and_names_the_loader():
    assert worded(InOtherLoader(1, "Photos", IdleWorkers(workers=8, busy=3, epoch_batches=3))) == {
        "code": "idle-workers",
        "message": "Loader 1 (Photos): 5 of 8 workers never get a batch: an epoch has only 3 batches. "
        "Use at most 3 workers.",
    }


def test_copying_that_ends_before_memory_does_says_so():
    def copying(uncopied_bytes):
        return CopyOnWrite(Growth(1e8, 1e6), 4e9, 1000, 4, True, uncopied_bytes).sentence

    assert "at most 1 GB is left to copy" in copying(1e9) and "left to copy" not in copying(5e9)


def test_tuning_repeats_what_a_fit_to_a_log_assumed_but_not_a_measurements_notes():
    fitted = simloader.explain(io.StringIO("2.10, 0, 0, 0.47, 0, 0, 0.50, 0"), step_time=0.5).fit()
    measured = fitted.but(origin=Origin(cores=2, notes=("Assumed: nothing, whatever this note says.",)))

    def caveats(scenario):
        return {caveat.message for caveat in tuning_caveats(simloader.tune(scenario, max_workers=4))}

    assert fitted.origin.notes and set(fitted.origin.notes) <= caveats(fitted)
    assert measured.origin.notes[0] not in caveats(measured)
