"""What the names of folders and files say: which split they hold, and whether pictures or labels."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

_SPELLINGS = {
    "train": "train training trainset",
    "val": "val valid validation validate valset minival dev eval evaluation",
    "test": "test testing testset holdout heldout",
    "trainval": "trainval",
}
SPLITS = {spelling: split for split, spellings in _SPELLINGS.items() for spelling in spellings.split()}
PICTURE_WORDS = {"images", "image", "imgs", "img", "jpegimages", "photos", "pictures", "pics"}
LABEL_WORDS = {"annotations", "annotation", "annots", "anno", "ann", "labels", "label", "instances", "xml", "xmls"}
_LIST_WORDS = {"imagesets", "main", "list", "lists", "ids", "files", "set", "split", "splits"}
_ROLE_WORDS = PICTURE_WORDS | LABEL_WORDS | _LIST_WORDS
# Where a split's word is joined to another, as in `TestCats`, `petsTest` and `testdata`.
_JOINT = re.compile(
    r"^(?:[Tt]rain|[Vv]al|[Tt]est)(?=[A-Z][a-z])|[a-z](?=(?:Train|Val|Test)(?![a-z]))"
    rf"|(?i:^(?:{'|'.join(SPLITS)})(?=(?:data|dataset|{'|'.join(sorted(_ROLE_WORDS))})(?![a-z])))"
)
_MASK_WORDS = {"mask", "masks", "segmentationclass", "segmentationobject"}


def folded(text: str) -> str:
    """The same for texts that differ only in case or Unicode form."""
    return unicodedata.normalize("NFC", text.casefold())


@lru_cache(maxsize=4096)
def words(name: str) -> tuple[str, ...]:
    """`Valid_2017` gives `val` and `2017`."""
    spaced = _JOINT.sub(r"\g<0> ", name)
    return tuple(SPLITS.get(word, word) for word in re.findall(r"[^\W\d_]+|\d+", folded(spaced)))


def subject(parts: Iterable[str]) -> tuple[str, ...]:
    """What a path is about, without the words for a role: `images/cam1` and `cam1/labels` have one subject."""
    kept = (" ".join(word for word in words(part) if word not in _ROLE_WORDS) for part in parts)
    return tuple(filter(None, kept))


def split_named(parts: Iterable[str]) -> str | None:
    """The split that the last part to name one names. `train_test_split` names none."""
    for part in reversed(list(parts)):
        named = set(words(part)) & _SPELLINGS.keys()
        if named == {"train", "val"}:
            return "trainval"
        if named == {"test", "val"}:  # as in COCO's test-dev
            return "test"
        if len(named) == 1:
            return named.pop()
    return None


def is_only_a_split(name: str) -> bool:
    """Whether a name says a split and nothing else, as `val2017_list` does and `cat_val` does not."""
    rest = [word for word in words(name) if word not in _ROLE_WORDS and not word.isdigit()]
    return bool(rest) and all(word in SPLITS for word in rest)


def names_masks(name: str) -> bool:
    """Whether a folder of this name holds segmentation masks, which are named as their photographs are."""
    return folded(name) in _MASK_WORDS
