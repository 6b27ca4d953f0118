"""What the user must be told about the data of a fit, whatever its method."""

from eirm_core.likelihood.solution import Solution

NOT_CONVERGED = "The fit did not converge, so do not use the estimates. Simplify the model or raise `max_passes`."


def notes_on_data(solution: Solution) -> list[str]:
    model, dataset = solution.model, solution.dataset
    notes = [str(problem) for problem in dataset.problems if problem.severity == "note" and problem.item]
    notes += [f"Item '{item}' was set aside: {reason}." for item, reason in model.set_aside.items()]
    if model.anchors and model.anchors.converted:
        notes.append("Some anchors come from the other link. Their slopes are converted by the factor 1.702.")
    if silent := dataset.n_persons - model.n_persons:
        notes.append(
            f"{silent:,} of {dataset.n_persons:,} persons answered no calibrated item or weigh 0, and do not count."
        )
    return notes
