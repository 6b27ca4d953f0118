"""A programme's item banks in the MLflow model registry: a version for each bank, and an alias for the approved one."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion

from eirm_core.assessment.bank.bank import Bank, load_bank
from eirm_core.errors import InputError
from eirm_jobs.running.drafts import folder_name
from eirm_pipelines.bank_model import save_model
from eirm_pipelines.records.store import Store
from eirm_pipelines.records.tracking import Run, open_client
from eirm_pipelines.settings.config import Cycle

APPROVED = "approved"
ARTIFACT = "bank"


@dataclass(frozen=True)
class Registry:
    """copies: a local folder for the banks that have been fetched."""

    client: MlflowClient
    programme: str
    copies: Path

    @classmethod
    def of(cls, cycle: Cycle) -> "Registry":
        return cls(open_client(Store(Path(cycle.work))), cycle.programme, Path(cycle.work, "banks"))

    @property
    def name(self) -> str:
        return folder_name(self.programme)

    def versions(self) -> list[ModelVersion]:
        found = sorted(self.client.search_model_versions(f"name='{self.name}'"), key=lambda one: int(one.version))
        if foreign := [one for one in found if one.tags.get("programme") != self.programme]:
            owner = foreign[0].tags.get("programme", "something else")
            raise InputError(
                f"The registered model '{self.name}' belongs to '{owner}'. Give this programme another name."
            )
        return found

    def approved(self) -> ModelVersion | None:
        versions = self.versions()
        number = self.client.get_registered_model(self.name).aliases.get(APPROVED) if versions else None
        return next((one for one in versions if str(one.version) == str(number)), None)

    def version(self, number: int | None) -> ModelVersion:
        """By default the approved one."""
        found = (
            self.approved() if number is None else next((v for v in self.versions() if int(v.version) == number), None)
        )
        if found is None:
            which = "approved bank" if number is None else f"bank with the version {number}"
            raise InputError(f"'{self.programme}' has no {which}. 'eirm bank list' shows those that it has.")
        return found

    def load(self, version: ModelVersion) -> Bank:
        folder = self.copies / f"{self.name}-{int(version.version)}-{folder_name(version.tags['digest'][:16])}"
        if not folder.exists():
            self.copies.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self.copies) as scratch:
                Path(self.client.download_artifacts(str(version.run_id), f"{ARTIFACT}/data/bank", scratch)).rename(
                    folder
                )
        bank = load_bank(folder)
        if bank.digest != version.tags["digest"]:
            raise InputError(
                f"The files of version {version.version} of '{self.name}' are another bank's. Restore them."
            )
        return bank

    def earlier(self, cycle: str) -> Bank | None:
        """The bank that a cycle links to: the approved one or, if that has the cycle already, the same as then."""
        if (approved := self.approved()) is None:
            if others := [one for one in self.versions() if one.tags["cycle"] != cycle]:
                raise InputError(
                    f"The bank of {others[-1].tags['cycle']} was never approved, so {cycle} has nothing to link to. "
                    "Approve it with 'eirm bank approve', or start a new scale under another programme name."
                )
            return None
        bank = self.load(approved)
        if cycle not in bank.history:
            return bank
        if (digest := bank.history[cycle]) is None:
            return None
        if (parent := self._with(digest)) is None:
            raise InputError(
                f"The bank that {cycle} was linked to is not in the registry. Give its folder as `link.bank`."
            )
        return self.load(parent)

    def register(self, run: Run, folder: Path, passed: bool) -> ModelVersion:
        """A bank that is there already gets no second version."""
        bank = load_bank(folder)
        if existing := self._with(bank.digest):
            return existing
        with tempfile.TemporaryDirectory() as scratch:
            save_model(folder, Path(scratch, ARTIFACT))
            self.client.log_artifacts(run.id, str(Path(scratch, ARTIFACT)), ARTIFACT)
        if not self.client.search_registered_models(f"name='{self.name}'"):
            self.client.create_registered_model(self.name, description="An item bank of eirm")
        tags = {"programme": self.programme, "cycle": bank.cycle, "digest": bank.digest}
        tags |= {"gates": "passed" if passed else "failed", "input_hash": str(bank.lineage["input_hash"])}
        source = f"{self.client.get_run(run.id).info.artifact_uri}/{ARTIFACT}"
        return self.client.create_model_version(self.name, source, run.id, tags)

    def succeeds_approved(self, bank: Bank) -> bool:
        """False when an earlier cycle is run again, which must not take the alias from a later one."""
        approved = self.approved()
        return (
            not approved or approved.tags["cycle"] == bank.cycle or approved.tags["digest"] == bank.history[bank.cycle]
        )

    def approve(self, version: ModelVersion) -> None:
        if version.tags["gates"] != "passed":
            raise InputError(
                f"Version {version.version} failed its gates, so it cannot be approved. Mend the cycle and rerun it."
            )
        self.client.set_registered_model_alias(self.name, APPROVED, version.version)

    def _with(self, digest: str) -> ModelVersion | None:
        return next((one for one in self.versions() if one.tags["digest"] == digest), None)
