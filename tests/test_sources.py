"""Where files come from, and how large they may be."""

import gzip
import json
import ssl
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pandas as pd
import trustme
from conftest import cli, refusal
from test_formats import EXPECTED, FORMS, read, zipped

import fsqa
from fsqa.data import limits
from fsqa.data.settings import read_settings


def test_a_file_past_a_limit_is_refused(monkeypatch):
    with Path("huge").open("wb") as file:
        file.truncate(limits.FILE_BYTES + 1)
    assert "more than the limit of 8,192 MiB" in refusal(read, "huge")
    monkeypatch.setattr(limits, "FILE_BYTES", limits.MIB)
    padding = "x" * 2 * limits.MIB
    for bomb in (
        gzip.compress(padding.encode()),
        zipped(**{"xl/a": padding}),
        pd.DataFrame({"question": [padding]}).to_parquet(),
    ):
        Path("bomb").write_bytes(bomb)
        assert "unpacks to more than the limit" in refusal(read, "bomb")


def test_settings_files_have_limits_and_plain_keys():
    laughs = "".join(f"k{n}: &k{n} [{f'*k{n - 1}, ' * 9}]\n" for n in range(1, 12))
    for content, cause in [
        (f"k0: &k0 x\n{laughs}".encode(), "more than the limit of 100,000 values"),
        (b"a: " + b"[" * 5000, "nested too deeply"),
        ("name: café".encode("cp1252"), "not UTF-8"),
    ]:
        Path("s.yaml").write_bytes(content)
        assert cause in refusal(read_settings, Path("s.yaml"))
    Path("s.yaml").write_text("no: &a {007: x}\nb: {<<: *a}")
    assert read_settings(Path("s.yaml")) == {"no": {"007": "x"}, "b": {"007": "x"}}


@contextmanager
def served(folder, authority=None):
    class Quiet(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=folder)) as server:
        if authority:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            authority.issue_cert("127.0.0.1").configure_cert(context)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http{'s' * bool(authority)}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def test_https_and_hub_addresses(tmp_path, monkeypatch, quick):
    (folder := tmp_path / "site/datasets/me/set/resolve/v1").mkdir(parents=True)
    (folder / "my codes.parquet").write_bytes(FORMS["parquet"])
    with served(tmp_path / "site", authority := trustme.CA()) as root:
        url = f"{root}/datasets/me/set/resolve/v1/my%20codes.parquet"
        assert "certificate is not trusted" in refusal(read, url)
        authority.cert_pem.write_to_path(tmp_path / "ca.pem")
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "ca.pem"))
        assert read(url) == EXPECTED
        run = fsqa.train_expert(**quick | {"dev": url, "epochs": 0})
        assert run["params"]["dev"] == url and "dev/my codes/f1" in run["metrics"]
        assert "404" in refusal(read, f"{root}/missing.csv")
        assert "a web page" in refusal(read, f"{root}/datasets/")
        for secret in (url.replace("//", "//me:hush@"), f"{url}?X-Amz-Signature=hush"):
            said = refusal(read, secret)
            assert "holds a secret" in said and "hush" not in said
        monkeypatch.setenv("HF_ENDPOINT", root)
        checked = cli("data", "check", "hf://datasets/me/set@v1/my codes.parquet", "--json")
        assert json.loads(checked.stdout)["files"][0]["domains"] == {"my codes": 5}
    assert "the download failed" in refusal(read, url)
