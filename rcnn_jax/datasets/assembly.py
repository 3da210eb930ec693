"""From images' labels, whether they were read from files or given in Python, to classes and checked samples."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rcnn_jax.datasets.dataset import ImageFile, Note, Sample
from rcnn_jax.datasets.records import Labels
from rcnn_jax.datasets.samples import ImageSize, make_sample
from rcnn_jax.datasets.spelling import in_order
from rcnn_jax.errors import InputError

Labelled = list[tuple[ImageFile, Labels]]


def classes_and_samples(
    labelled: Labelled,
    declared: Sequence[str],
    notes: list[Note],
    image_size: ImageSize | None = None,
    errors: list[str] | None = None,
) -> tuple[tuple[str, ...], tuple[Sample, ...]]:
    """The declared classes come first. What had to be mended is added to `notes`."""
    used = in_order(one.name for _, labels in labelled for one in labels.objects)
    indices = {name: index for index, name in enumerate(dict.fromkeys([*declared, *used]))}
    samples = []
    for file, labels in labelled:
        with collecting(errors):
            sample, mended = make_sample(file.id, file.path, labels, indices, image_size)
            samples.append(sample)
            notes += mended
    return tuple(indices), tuple(samples)


def respelt(labelled: Labelled, usual: dict[str, str], notes: list[Note]) -> Labelled:
    """The same labels, with each class name in its usual spelling."""
    result = []
    for file, labels in labelled:
        odd = [one.name for one in labels.objects if usual.get(one.name, one.name) != one.name]
        notes += [Note(f"boxes of {name!r} read as {usual[name]!r}", labels.file) for name in odd]
        objects = [one._replace(name=usual.get(one.name, one.name)) for one in labels.objects]
        result.append((file, labels._replace(objects=objects)))
    return result


@contextmanager
def collecting(errors: list[str] | None) -> Iterator[None]:
    """Given a list, add an error's message to it and go on."""
    try:
        yield
    except InputError as error:
        if errors is None:
            raise
        errors.append(str(error))
