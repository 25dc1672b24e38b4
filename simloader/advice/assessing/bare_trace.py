"""The assessment of a real run of which nothing is known but its trace."""

from simloader.advice.diagnosis.assessment import Assessment, figures_of, speedup_without
from simloader.advice.diagnosis.bottleneck import diagnose, evidence_of_totals
from simloader.advice.diagnosis.verdict import verdict_of
from simloader.trace.tables import Trace
from simloader.trace.totals import totals_of


def assess_trace(trace: Trace) -> Assessment:
    totals = totals_of(trace)
    figures, diagnosis = figures_of(trace, totals), diagnose(evidence_of_totals(totals))
    verdict = verdict_of(figures, diagnosis.bottleneck)
    return Assessment(figures, diagnosis, verdict, max_speedup=speedup_without(figures.wait_fraction))
