import hashlib
import threading
from concurrent.futures import ThreadPoolExecutor

from filelock import FileLock

from rcnn_jax.storage import safe_name, write_text
from rcnn_jax.storage.outputs import LEDGER, without_outputs


def inputs_in(folder):
    return sorted(name for name in without_outputs(folder, [p.name for p in folder.iterdir()]) if name[0] != ".")


def test_a_users_file_is_an_input_even_if_we_once_wrote_that_name(tmp_path):
    for name in ("ours.jpg", "theirs.jpg"):
        write_text(tmp_path / name, "drawn")
    assert inputs_in(tmp_path) == []
    (tmp_path / "theirs.jpg").write_text("photo")
    assert inputs_in(tmp_path) == ["theirs.jpg"]


def test_a_ledger_of_the_first_release_is_understood(tmp_path):
    (tmp_path / "é 1.rcnn.jpg").write_text("drawn")
    (tmp_path / LEDGER).write_text(f"\n{hashlib.sha256(b'drawn').hexdigest()} %C3%A9%201.rcnn.jpg")
    assert inputs_in(tmp_path) == []
    write_text(tmp_path / "é 1.rcnn.jpg", "drawn again")
    assert inputs_in(tmp_path) == []


def test_writers_at_once_are_all_listed(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: write_text(tmp_path / f"{n}.jpg", str(n)), range(40)))
    assert (len(list(tmp_path.glob("*.jpg"))), inputs_in(tmp_path)) == (40, [])


def test_the_ledger_is_appended_to_only_under_its_lock(tmp_path):
    writer = threading.Thread(target=write_text, args=(tmp_path / "a", "text"))
    with FileLock(tmp_path / f"{LEDGER}.lock"):
        writer.start()
        writer.join(0.2)
        assert not (tmp_path / LEDGER).exists()
    writer.join()
    assert (tmp_path / "a").read_text() == "text"


def test_names_that_are_not_utf8_get_legal_and_distinct_names():
    names = {safe_name(text).encode() for text in ("caf\udce9", "caf\udce8", "café", "caf%DCE9", "\udce9" * 99)}
    assert len(names) == 5
