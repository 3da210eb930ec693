"""Atomic writes, and the one content-keyed cache."""

from rcnn_jax.storage.cache import Cache
from rcnn_jax.storage.digests import digest
from rcnn_jax.storage.files import Arrays, atomic_write, encode_arrays, file_digest, load_arrays
from rcnn_jax.storage.outputs import check_replaceable, output_file, safe_name, write_json, write_text

__all__ = [
    "Arrays",
    "Cache",
    "atomic_write",
    "check_replaceable",
    "digest",
    "encode_arrays",
    "file_digest",
    "load_arrays",
    "output_file",
    "safe_name",
    "write_json",
    "write_text",
]
