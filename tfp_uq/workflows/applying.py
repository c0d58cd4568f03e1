"""What a study and its exported `.onnx` file can both do."""

from __future__ import annotations

import copy
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import pandas as pd

from tfp_uq.data.given import Listed, as_cases
from tfp_uq.decisions import Decisions
from tfp_uq.errors import InputWarning
from tfp_uq.exports.runtime import ExportedStudy
from tfp_uq.io.progress import log
from tfp_uq.io.storage import PathLike
from tfp_uq.predictions import Predictions
from tfp_uq.study.contents import StudyContents
from tfp_uq.study.reference import decided

if TYPE_CHECKING:
    from tfp_uq.server.running import Server


class Applying(StudyContents):
    def predict(self, images: Any, **sheet: Any) -> Predictions:
        """Uncalibrated predictions, with unfamiliarity, for files, folders, `Cases`, an array or Keras's data.

        An unreadable file is an error here; `predict_files` lists such files and goes on.

        Args:
            sheet: Where a study's covariates are: for files, `labels` and `data.load`'s other sheet options, though
                the sheet needs no labels. For an array, a DataFrame as `covariates`.
        """
        if sheet:
            images = self.listed(images, **sheet)
            images.may_skip = False
            for warning in images.warnings:
                warnings.warn(warning, InputWarning, stacklevel=2)
        return self.predictor.predict_given(as_cases(images, self.policy.task, self.preprocessing))

    def decide(self, images: Any, *, context: bool = False, **sheet: Any) -> Decisions:
        """`policy.apply(predict(images))`, but a batch that has drifted is referred.

        With `context`, patches are decided among their neighbours.
        """
        return decided(self, self.context_policy if context else self.policy, self.predict(images, **sheet))

    def predict_files(
        self,
        images: Any,
        out: PathLike,
        *,
        worklist: PathLike | None = None,
        images_out: PathLike | None = None,
        context: bool = False,
        stop_early: bool = False,
        **options: Any,
    ) -> pd.DataFrame:
        """The command `predict`: write the table `out`, and return it. An unreadable file is a referred row.

        Args:
            worklist: A folder for a page of the referred cases.
            options: `shard`, such as `(1, 4)`, `frame`, `any_size`, and `data.load`'s sheet options.
        """
        from tfp_uq.workflows.predict import Request, predict_to_files

        study, files = self._reading(images, options)
        paths: Any = {name: Path(path) for name, path in (("images_out", images_out), ("worklist", worklist)) if path}
        request = Request(Path(out), **paths, context=context, stop_early=stop_early, is_shard="shard" in options)
        table, lines = predict_to_files(study, files, request)
        log.info("\n".join(lines))
        return table

    def slide(self, slides: Any, out: PathLike, **options: Any) -> pd.DataFrame:
        """The command `slide`: write each slide's regions and overlay in `out`, and return a row for each slide.

        Args:
            slides: A file or a folder, or a list of them.
            options: `mpp`, `study_mpp`, `all_tiles`, `context`, `shard` and `overwrite`, as for the command.
        """
        from tfp_uq.workflows.slide import SUMMARY, run_slides

        run_slides(self._sharing(), slides if isinstance(slides, list | tuple) else [slides], Path(out), **options)
        if not (table := Path(out, SUMMARY)).exists():  # a shard with no slide
            return pd.DataFrame()
        names = dict.fromkeys(("slide", "file", "prediction", "label", "patient"), str)
        return pd.read_csv(table, dtype=names, keep_default_na=False, na_values=[""], encoding="utf-8-sig")

    def serve(self, store: PathLike, **options: Any) -> Server:
        """The command `serve`: answer requests, keep each case in the folder `store`, and have doctors judge some.

        Args:
            options: `host`, `port` (8501; 0 takes any free one), `audit` (the share of kept cases that doctors also
                judge, 0.05) and `wait`. With `wait=False` it returns at once, with the service's `url` and `close()`.
        """
        from tfp_uq.workflows.serve import serve

        return serve(self, store, **options)

    def _sharing(self) -> Self:
        """A copy for one run's options. The model is loaded first, or each run would load its own."""
        _ = self.predictor
        return copy.copy(self)

    def _reading(self, images: Any, options: dict[str, Any]) -> tuple[Self, Listed]:
        """A copy that reads files as the options say, and the files."""
        study, own = self._sharing(), {name: options[name] for name in ("frame", "any_size") if name in options}
        study.preprocessing = self.preprocessing.changed(**own)
        files = study.listed(images, **{name: value for name, value in options.items() if name not in own})
        for warning in files.warnings:
            warnings.warn(warning, InputWarning, stacklevel=3)
        return study, files


class OnnxStudy(ExportedStudy, Applying):
    pass
