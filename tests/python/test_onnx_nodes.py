"""A sample of ONNX's own node tests. `make check-onnx` runs them all."""

from dataclasses import replace

from benchmarks import onnx_nodes

# One in seven takes about 40 s of one core.
STRIDE = 7


def test_a_sample_passes_or_is_refused_by_name():
    cases = onnx_nodes.load_cases()[::STRIDE]
    outcomes = onnx_nodes.score(cases, onnx_nodes.run_tegula, jobs=2)
    failures = {
        case.name: outcome
        for case, outcome in zip(cases, outcomes, strict=True)
        if not onnx_nodes.is_acceptable(case, outcome)
    }
    assert not failures
    assert sum(outcome.verdict == "passed" for outcome in outcomes) > 0.9 * len(cases) > 250

    # The runner itself must notice a wrong answer, and a refusal that is not on its list.
    case = next(case for case in cases if case.name == "abs")
    for spoiled, verdict in [
        (replace(case, outputs=[case.outputs[0] * 1.01]), "wrong"),
        (replace(case, model=case.model[:20]), "refused"),
    ]:
        outcome = onnx_nodes.judge(spoiled)
        assert outcome.verdict == verdict
        assert not onnx_nodes.is_acceptable(spoiled, outcome)
