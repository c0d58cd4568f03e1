"""`embed`: a file of features for each image or slide. Each file says how it was made, so a run can resume."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tfp_uq.data.files import share_of
from tfp_uq.errors import InputError, Unreadable, listing
from tfp_uq.inputs.bag.trunk import Trunk
from tfp_uq.inputs.vector.files import write_features
from tfp_uq.io.progress import bar, log
from tfp_uq.io.storage import PathLike, staged
from tfp_uq.training.recipes import Recipe, sort_settings
from tfp_uq.workflows.embed.folder import check_folder, earlier_notes, is_done, origin_of, targets_of
from tfp_uq.workflows.embed.sources import find_sources


@dataclasses.dataclass(frozen=True)
class Embedded:
    """What `embed` did in the folder `path`. `kept` files were there already. `unreadable` has each file's cause."""

    path: Path
    written: int
    kept: int
    unreadable: dict[str, str]

    def __str__(self) -> str:
        faults = listing((f"{file} {reason}" for file, reason in self.unreadable.items()), 20)
        lines = [f"Wrote {self.written:,} files" + f", and kept {self.kept:,} from before" * bool(self.kept) + "."]
        lines += [f"{len(self.unreadable):,} cannot be embedded: {faults}."] * bool(faults)
        return "\n".join([*lines, f"Features: {self.path}"])


def embed(
    data: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    model: PathLike = Trunk.model,
    weights: PathLike | None = None,
    pixels: str | None = None,
    shard: tuple[int, int] = (1, 1),
    overwrite: bool = False,
    **reading: Any,
) -> Embedded:
    """Write a `.npy` file for each image, or an `.h5` for each slide, as the command does. Run again, it resumes.

    The files keep their names and folders, so the same sheet or layout labels them.

    Args:
        data: Files and folders, of images or of slides.
        model, weights, pixels: The frozen backbone, as for `train`.
        shard: `(number from 1, count)`: do only this share. Other processes may do the others at the same time.
        overwrite: Replace files that `embed` made in another way. No other file is ever replaced.
        reading: `size`, `intensity` and `frame`, as for `data.load`; `any_size`; and for slides, `mpp`.
    """
    out, share = Path(out).expanduser(), share_of(shard)
    trunk = _trunk(str(model), None if weights is None else str(weights), pixels)
    paths = [Path(path).expanduser() for path in ([data] if isinstance(data, str | os.PathLike) else data)]
    earlier = earlier_notes(out)
    sources = find_sources(paths, reading, {} if overwrite else earlier)
    targets = targets_of(sources.files, paths, out, sources.suffix)
    made = sources.start(trunk)
    if not overwrite:
        check_folder(out, earlier, made)
    log.info(f"Embedding {len(files := sources.files[share]):,} {sources.noun}s with {made.encoder}.")

    notes = {file: {**vars(made), **origin_of(file), **sources.notes(file)} for file in files}
    waiting = [file for file in files if not is_done(targets[file], notes[file], overwrite)]
    unreadable = {}
    with bar("Embedding", len(waiting), sources.noun) as progress:
        for file, features in zip(waiting, sources.embedded(waiting), strict=True):
            if isinstance(features, Unreadable):
                unreadable[str(file)] = features.reason
                targets[file].unlink(missing_ok=True)  # ours, and of what the file once held
            else:
                with staged(targets[file]) as partial:
                    write_features(partial, dataclasses.replace(features, notes=features.notes | notes[file]))
            progress.update()
    return Embedded(out, len(waiting) - len(unreadable), len(files) - len(waiting), unreadable)


def _trunk(model: str, weights: str | None, pixels: str | None) -> Trunk:
    if not Recipe(model).is_backbone:
        raise InputError(f"embed needs a pretrained backbone or an .onnx network, which '{model}' is not.")
    sort_settings(model, {"weights": weights, "pixels": pixels})
    return Trunk(model, weights, pixels)
