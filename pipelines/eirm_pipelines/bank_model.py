"""A bank as an MLflow model. It is loaded from its Parquet and JSON files, and nothing is pickled."""

from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from eirm_core.assessment.bank.bank import Bank, load_bank


@dataclass(frozen=True)
class BankModel:
    bank: Bank

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> Any:
        """From a frame of raw answers, with or without ids, to a pandas frame of scores in the same order."""
        id = self.bank.reading["id"]
        if id not in model_input.columns:
            model_input = model_input.assign(**{id: range(len(model_input))})
        return self.bank.score(model_input).to_pandas()


def save_model(bank: Path, folder: Path) -> None:
    """The bank's files end up in data/, in a folder of the same name as theirs."""
    from mlflow import pyfunc

    pyfunc.save_model(
        str(folder), loader_module=__name__, data_path=str(bank), pip_requirements=[f"eirm=={version('eirm')}"]
    )


def _load_pyfunc(path: str) -> BankModel:
    """MLflow calls this by name."""
    return BankModel(load_bank(path))
