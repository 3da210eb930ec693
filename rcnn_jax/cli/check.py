from collections.abc import Sequence
from pathlib import Path

from rcnn_jax.cli.common import show
from rcnn_jax.cli.flags import (
    Data,
    ImageSize,
    Json,
    Split,
)
from rcnn_jax.cli.parsing import run


def check(
    data: Data, split: Split = None, image_size: ImageSize = None, sheet: Path | None = None, json: Json = False
) -> int:
    """Show what is read from a data set, by class, and each problem by file. Fails if a file is unreadable.

    Args:
        sheet: Draw a contact sheet of up to 48 images with their boxes to this .jpg or .png file.
    """
    from rcnn_jax.datasets import load_dataset
    from rcnn_jax.datasets.verify import unreadable
    from rcnn_jax.pictures import contact_sheet, save_picture

    errors: list[str] = []
    dataset = load_dataset(data, split, errors=errors, image_size=image_size)
    broken = unreadable(dataset)
    errors += broken.values()
    if not dataset.samples and not errors:
        errors.append(f"{data}: none of the images is labelled")
    if sheet and (readable := [sample for sample in dataset if sample not in broken]):
        save_picture(sheet, contact_sheet(readable, dataset.classes))
    counts = dict(zip(dataset.classes, dataset.box_counts().tolist(), strict=True))
    notes = [{"file": str(note.file), "kind": note.kind} for note in dataset.notes]
    totals = {"images": len(dataset), "boxes": sum(counts.values()), "classes": dataset.classes}
    lines = [dataset.summary(), *(f"{count:>9,}  {name}" for name, count in counts.items())]
    lines += [f"note: {note.file}: {note.kind}" for note in dict.fromkeys(dataset.notes)]
    lines += [f"error: {error}" for error in errors]
    show(json, totals | {"boxes_by_class": counts, "notes": notes, "errors": errors}, "\n".join(lines))
    return int(bool(errors))


def main(arguments: Sequence[str]) -> int | None:
    return run(check, arguments)
