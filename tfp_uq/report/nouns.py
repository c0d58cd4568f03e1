"""What a report calls its cases, and the patients or other units that they belong to."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterable, Mapping
from typing import Any

from tfp_uq.data.sheets.patients import STAND_IN
from tfp_uq.data.units import patient_columns, unit_noun
from tfp_uq.errors import Notice
from tfp_uq.policy import Policy
from tfp_uq.predictions import Predictions

_QUOTED = r"(?<!\w)'[^']*'(?!\w)|`[^`]*`|--[\w-]+"


@dataclasses.dataclass(frozen=True)
class Nouns:
    """Sentences are written of patients and cases, and then reworded. Each plural ends in "s".

    Attributes:
        verbatim: Text that stays as it is: the user's own, and what explains that units stand for patients.
    """

    patient: str = "patient"
    case: str = "case"
    verbatim: tuple[str, ...] = ()

    @classmethod
    def of(
        cls, raw: Predictions, policy: Policy, audit: Mapping[str, Any] | None = None, verbatim: Iterable[str] = ()
    ) -> Nouns:
        notes = [Notice.of(note) for note in (audit or {}).get("notes", ())]
        patient = next(filter(None, map(unit_noun, patient_columns(raw.columns))), None)
        patient = patient or ("unit" if any(note.kind == STAND_IN for note in notes) else "patient")
        texts = [*notes, *(note.anonymous for note in notes), *raw.class_names, *raw.columns, *verbatim]
        kept = {text for text in texts if re.search("patient|case", text, re.IGNORECASE)} - {"patient", "case"}
        case = "case" if policy.units is None else unit_noun(policy.units.column) or "unit"
        return cls(patient, case, tuple(sorted(kept | set(raw.class_names) & {"patient", "case"}, key=len))[::-1])

    def of_patients(self, text: str) -> str:
        return self._reworded(text, "patient", self.patient)

    def of_cases(self, text: str) -> str:
        """For a sentence in which every case is one decision."""
        return self._reworded(self.of_patients(text), "case", self.case)

    def _reworded(self, text: str, usual: str, own: str) -> str:
        def replace(found: re.Match[str]) -> str:
            if not found["noun"]:
                return found[0]
            article = found["article"] and found["article"] + "n" * (own[0] in "aeio") + " "
            return (article or "") + (own.capitalize() if found["noun"].istitle() else own)

        noun = rf"\b(?:(?P<article>[Aa]) )?(?P<noun>{usual}|{usual.capitalize()})(?=s?\b)"
        return (
            text if own == usual else re.sub("|".join([*map(re.escape, self.verbatim), _QUOTED, noun]), replace, text)
        )
