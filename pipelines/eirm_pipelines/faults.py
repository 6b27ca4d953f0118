"""Plain words for the ways in which servers and disks fail."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

from eirm_core.errors import InputError
from eirm_jobs.running.faults import Unavailable

AGAIN = "Then run again: earlier results are intact, and finished work is not repeated."


@contextmanager
def explained() -> Iterator[None]:
    """Raises `Unavailable` for what may pass, and `InputError` for what will not."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        if (plain := _plain(error)) is None:
            raise
        raise plain from None


def _plain(error: Exception) -> Exception | None:
    """These libraries have no classes for such faults, and Spark hands on only their text."""
    text, package = _without_credentials(str(error)), type(error).__module__.partition(".")[0]
    if re.search("No space left on device|Disk quota exceeded|database or disk is full", text):
        place = f" at {error.filename}" if isinstance(error, OSError) and error.filename else ""
        return Unavailable(f"The disk is full{place}. Make room. {AGAIN}")
    if re.search("AWS Error (ACCESS_DENIED|INVALID_ACCESS_KEY_ID|SIGNATURE_DOES_NOT_MATCH|NO_SUCH_BUCKET)", text):
        return InputError(
            f"The object store refused. Check the bucket, and the credentials in the environment.\n{text}"
        )
    if isinstance(error, OSError) and re.search("AWS Error|google::cloud|Azure Error", text):
        return Unavailable(f"The object store failed. Check it. {AGAIN}\n{text}")
    if package == "mlflow" and re.search("error code 40[13]|PERMISSION_DENIED|UNAUTHENTICATED", text):
        return InputError("MLflow refused the login. Set MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD.")
    if package in ("mlflow", "requests") and re.search("Max retries exceeded|timeout|Connection", text):
        return Unavailable(f"MLflow does not answer at {_address('MLFLOW_TRACKING_URI')}. Start it. {AGAIN}")
    if package in ("prefect", "httpx", "builtins") and "401 Unauthorized" in f"{text} {error.__cause__}":
        return InputError("Prefect refused the login. Set PREFECT_API_AUTH_STRING, or PREFECT_API_KEY for its cloud.")
    if text.startswith("Failed to reach API at"):
        return Unavailable(f"Prefect does not answer at {text.split()[-1]}. Start it. {AGAIN}")
    return None


def _address(variable: str) -> str:
    return _without_credentials(os.environ.get(variable, ""))


def _without_credentials(text: str) -> str:
    return re.sub(r"(?<=://)[^/\s]*@", "", text)
