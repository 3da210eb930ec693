"""Data sets unlike VOC, made from its photographs. Each maker takes photographs and a folder to write into."""

from dataclasses import replace

import numpy as np
from matplotlib.font_manager import findfont
from PIL import Image, ImageDraw, ImageFont

import rcnn_jax as rcnn
from rcnn_jax.boxes import clip, grow, rescale
from rcnn_jax.datasets import Sample
from rcnn_kernels.overlap import iou

# Among them b, d, p and q, which are one another's mirror images.
GLYPHS = "bdpqABCDEFGHJKLMNPQRSTUVWXYZaefghkmnrty23456789ΓΔΘΛΞΠΣΦΨΩαβδζηθλμξπσφψω&@#%$?+★♥"  # noqa: RUF001


def holding(dataset, classes, most=None):
    """The images that show these classes, labelled with them alone."""
    dataset = dataset.with_classes(classes)
    return replace(dataset, samples=tuple(sample for sample in dataset if len(sample.boxes))[:most])


def written(classes, scenes, folder):
    """From (picture, boxes, labels, difficult) of each scene."""
    folder.mkdir(parents=True)
    samples = []
    for index, (picture, boxes, labels, difficult) in enumerate(scenes):
        picture.save(folder / f"{index}.jpg", quality=95)
        objects = np.array(boxes, np.float32), np.array(labels, np.int32), np.array(difficult, bool)
        samples.append(Sample(index, folder / f"{index}.jpg", picture.size[::-1], *objects))
    return rcnn.Dataset(tuple(classes), tuple(samples))


def in_grey(dataset, folder):
    scenes = ((Image.open(one.path).convert("L"), one.boxes, one.labels, one.difficult) for one in dataset)
    return written(dataset.classes, scenes, folder)


def close_ups(dataset, folder):
    """Each image's first object, cut out so that it spans 95% of the frame or more."""

    def scene(sample):
        x1, y1, x2, y2 = clip(grow(sample.boxes[:1], 1.05), sample.shape)[0].round().astype(int).tolist()
        box = clip(sample.boxes[:1] - [x1, y1, x1, y1], (y2 - y1, x2 - x1))
        return Image.open(sample.path).crop((x1, y1, x2, y2)), box, sample.labels[:1], sample.difficult[:1]

    return written(dataset.classes, map(scene, dataset), folder)


def mosaics(dataset, folder, across=4, width=200, height=150):
    """Shrunken photographs side by side."""

    def scene(samples):
        sheet, boxes = Image.new("RGB", (across * width, across * height)), []
        for index, sample in enumerate(samples):
            corner = index % across * width, index // across * height
            sheet.paste(Image.open(sample.path).resize((width, height)), corner)
            boxes += list(rescale(sample.boxes, sample.shape, (height, width)) + corner * 2)
        return sheet, boxes, np.hstack([one.labels for one in samples]), np.hstack([one.difficult for one in samples])

    starts = range(0, len(dataset), across**2)
    return written(dataset.classes, (scene(dataset.samples[start : start + across**2]) for start in starts), folder)


def lettered(dataset, folder, glyphs, count, sizes):
    """`count` glyphs of random size and colour on each photograph."""

    def scene(sample):
        generator = np.random.default_rng(int(sample.id))
        picture, boxes, labels = Image.open(sample.path).convert("RGB"), np.zeros((0, 4), np.float32), []
        pen = ImageDraw.Draw(picture)
        for _ in range(20 * count):
            label, size = generator.integers(len(glyphs)), generator.uniform(*sizes)
            font, corner = ImageFont.truetype(findfont("DejaVu Sans:bold"), size), generator.uniform(0, picture.size)
            box = np.array([pen.textbbox(corner, glyphs[label], font)], np.float32)
            if len(labels) < count and (box[0, 2:] <= picture.size).all() and not iou(grow(box, 1.2), boxes).any():
                # A colour far from that behind it, so that every glyph can be read.
                behind = np.asarray(picture.crop(box[0].tolist())).mean(axis=(0, 1))
                colour = (behind + generator.uniform(90, 165, 3)).astype(int) % 256
                pen.text(corner, glyphs[label], tuple(colour.tolist()), font)
                boxes, labels = np.vstack([boxes, box]), [*labels, label]
        return picture, boxes, labels, np.zeros(len(labels))

    return written(glyphs, map(scene, dataset), folder)
