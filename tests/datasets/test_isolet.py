"""`fetch_isolet` through scikit-learn's own client, with a stand-in answering for OpenML."""

import hashlib
import io
import json
import urllib.request
from urllib.response import addinfourl

import numpy as np
import pytest

from mtml.datasets import fetch_isolet

# Each of 150 speakers says the alphabet twice; two Fs and an M are lost.
LETTERS = np.delete(np.tile(np.repeat(np.arange(1, 27), 2), 150), [4690, 4742, 6264])


class StandIn(urllib.request.BaseHandler):
    def __init__(self):
        names, labels = [f"f{i}" for i in range(1, 618)], [f"'{i}'" for i in range(1, 27)]
        lines = ["@relation isolet", *(f"@attribute {name} numeric" for name in names)]
        lines += [f"@attribute class {{{','.join(labels)}}}", "@data"]
        lines += [f"{letter / 32},{'0,' * 616}'{letter}'" for letter in LETTERS]
        table = "\n".join(lines).encode()
        description = {
            "id": "300",
            "name": "isolet",
            "version": "1",
            "status": "active",
            "format": "ARFF",
            "description": "",
            "file_id": "1",
            "url": "https://openml.invalid/download/1",
            "default_target_attribute": "class",
            "md5_checksum": hashlib.md5(table).hexdigest(),
        }
        features = [
            {
                "index": str(index),
                "name": name,
                "data_type": "nominal" if name == "class" else "numeric",
                "is_target": str(name == "class").lower(),
                "is_ignore": "false",
                "is_row_identifier": "false",
                "number_of_missing_values": "0",
            }
            for index, name in enumerate([*names, "class"])
        ]
        replies = {
            "data/list": {"data": {"dataset": [{"did": 300, "name": "isolet", "version": 1}]}},
            "data/300": {"data_set_description": description},
            "data/features": {"data_features": {"feature": features}},
            "data/qualities": {"data_qualities": {"quality": []}},
        }
        self.replies = {path: json.dumps(reply).encode() for path, reply in replies.items()}
        self.replies["download/1"] = table

    def https_open(self, request):
        (body,) = (reply for path, reply in self.replies.items() if path in request.full_url)
        return addinfourl(io.BytesIO(body), {}, request.full_url, 200)


def test_the_rows_become_five_speaker_groups(tmp_path):
    opener = urllib.request.OpenerDirector()  # it has no other handler, so it opens no socket
    opener.add_handler(StandIn())
    urllib.request.install_opener(opener)
    try:
        X, y, tasks = fetch_isolet(data_home=tmp_path)
    finally:
        urllib.request.install_opener(None)
    assert [ord(letter) - ord("@") for letter in y] == (32 * X[:, 0]).tolist() == LETTERS.tolist()
    assert tasks[[0, 1559, 1560, 6237, 6238]].tolist() == [f"isolet{i}" for i in (1, 1, 2, 4, 5)]
    assert [np.sum(y[tasks == task] == "F") for task in np.unique(tasks)] == [60, 60, 60, 58, 60]


@pytest.mark.parametrize(
    ("n_features", "value", "labels", "message"),
    [
        (616, 0, LETTERS, "shape"),
        (617, np.nan, LETTERS, "missing or outside"),
        (617, 0, LETTERS - 1, "labels"),
        (617, 0, np.sort(LETTERS), "order"),
        (617, 0, np.random.default_rng(0).permutation(LETTERS), "order"),
    ],
)
def test_other_data_is_refused(monkeypatch, n_features, value, labels, message):
    reply = np.full((len(labels), n_features), value), labels.astype(str)
    monkeypatch.setattr("mtml.datasets.fetch_openml", lambda *_, **__: reply)
    with pytest.raises(ValueError, match=message):
        fetch_isolet()
