"""`eirm bank`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option, Typer

from eirm_core.errors import InputError

if TYPE_CHECKING:
    from eirm_core.assessment.bank.bank import Bank
    from eirm_pipelines.records.registry import Registry

BANK_HELP = "A cycle's configuration, for its programme's approved bank; or a bank's folder."
VERSION_HELP = "A version in the registry, in place of the approved one."
Configuration = Annotated[Path, Argument(help="The configuration of any cycle of the programme.")]

bank = Typer(help="List, approve and export a programme's item banks.", no_args_is_help=True)


@bank.command("list")
def list_versions(cycle: Configuration) -> None:
    """Show each version with its cycle and its gates."""
    registry = _registry(cycle)
    approved, versions = registry.approved(), registry.versions()
    if not versions:
        print(f"'{registry.programme}' has no bank yet. A cycle with a `publication` section makes one.")
    for one in versions:
        mark = ", approved" if approved and approved.version == one.version else ""
        print(f"{one.version}: cycle {one.tags['cycle']}, gates {one.tags['gates']}{mark}")


@bank.command()
def approve(cycle: Configuration, version: Annotated[int, Argument(help="It must have passed its gates.")]) -> None:
    """Approve a version. It then scores students, and the next cycle links to it."""
    registry = _registry(cycle)
    registry.approve(registry.version(version))
    print(f"Approved version {version} of {registry.name}.")


@bank.command()
def export(
    source: Annotated[str, Argument(help=BANK_HELP)],
    out: Annotated[Path, Option(help="A new CSV file.")],
    convention: Annotated[
        Literal["eirm", "tam", "mirt", "d1.7"], Option(case_sensitive=False, help="Whose columns and signs.")
    ] = "eirm",
    version: Annotated[int | None, Option(help=VERSION_HELP)] = None,
) -> None:
    """Write the item parameters as another program expects them."""
    from eirm_core.assessment.linking.conventions import export_parameters
    from eirm_core.data.readers.tables import write_csv
    from eirm_jobs.running.drafts import require_absent

    require_absent(out)
    write_csv(export_parameters(find_bank(source, version).items, convention), out)


def find_bank(place: str, version: int | None) -> "Bank":
    from eirm_core.assessment.bank.bank import load_bank
    from eirm_pipelines.settings.config import is_configuration

    if is_configuration(place):
        registry = _registry(Path(place))
        return registry.load(registry.version(version))
    if version is not None:
        raise InputError("A folder holds one bank. To choose a version, name the cycle's configuration instead.")
    return load_bank(place)


def _registry(configuration: Path) -> "Registry":
    from eirm_pipelines.records.registry import Registry
    from eirm_pipelines.settings.config import read_cycle

    return Registry.of(read_cycle(configuration))
