"""`hf:` downloads, against a hub on loopback."""

import hashlib
import json
import os
import resource
import signal
import tempfile
import threading
import unittest
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

from commands import DATA, tfx

GGUF = (DATA / "models/qwen3.gguf").read_bytes()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def send(self, status, body=b"", cut=None, **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[:cut])

    def do_GET(self):
        hub, url = self.server, urlsplit(self.path)
        hub.requests.append((self.path, self.headers))
        name = unquote(url.path).removeprefix("/owner/repo/resolve/main/")
        if url.path == "/api/models/owner/repo/tree/main":
            listed = [
                dict(type="file", path=p, size=len(b), oid=hashlib.sha1(b).hexdigest()) for p, b in hub.files.items()
            ]
            link = f'<http://{self.headers["Host"]}{url.path}?cursor=1>; rel="next"'
            page, headers = (listed[1:], {}) if "cursor" in url.query else (listed[:1], {"Link": link})
            return self.send(200, json.dumps(page).encode(), **headers)
        if name not in hub.files:
            return self.send(404)
        if hub.redirect:
            return self.send(302, Location=hub.redirect + url.path)
        first = int(self.headers.get("Range", "bytes=0-")[6:-1]) if hub.ranges else 0
        body, cut = hub.corrupt(hub.files[name]), hub.cuts.pop(0) if hub.cuts else None
        if cut == "refuse":
            return self.send(403)
        extra = {"Content-Range": f"bytes {first}-{len(body) - 1}/{len(body)}"} if first else {}
        return self.send(206 if first else 200, body[first:], cut, **extra)


class Downloads(unittest.TestCase):
    def start_hub(self):
        hub = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        hub.files, hub.requests, hub.cuts, hub.ranges, hub.redirect, hub.corrupt = (
            {"m-Q8_0.gguf": GGUF},
            [],
            [],
            True,
            None,
            bytes,
        )
        hub.url = f"http://127.0.0.1:{hub.server_port}"
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        self.addCleanup(hub.server_close)
        self.addCleanup(hub.shutdown)
        return hub

    def setUp(self):
        self.hub, folder = self.start_hub(), tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.cache = Path(folder.name)

    def info(self, status, name="hf:owner/repo", prepare=None, **variables):
        clean = {
            key: value for key, value in os.environ.items() if not key.lower().endswith("_proxy") and key != "HF_TOKEN"
        }
        variables = clean | {"HF_ENDPOINT": self.hub.url, "TFX_CACHE": str(self.cache)} | variables
        result = tfx("info", "-m", name, env=variables, preexec_fn=prepare)
        self.assertEqual(result.returncode, status, result.stderr)
        return result.stderr

    def landed(self):
        return {
            path.name: path.read_bytes()
            for path in self.cache.rglob("*")
            if path.is_file() and ".tfx" not in path.parts
        }

    def test_a_folder_downloads_once_and_then_works_offline(self):
        wanted = {path.name: path.read_bytes() for path in (DATA / "hf/qwen3moe").iterdir()}
        self.hub.files = wanted | {"onnx/model.onnx": b"x", "pytorch_model.bin": b"x"}
        self.assertIn("model.safetensors: 100%", self.info(0))
        self.assertEqual(self.landed(), wanted)
        self.hub.requests.clear()
        self.info(0)
        self.assertEqual(self.hub.requests, [])

    def test_selectors(self):
        parts = {path.name: path.read_bytes() for path in (DATA / "quants/split").iterdir()}
        self.hub.files = {"mmproj-Q4_K_M.gguf": b"x", "a b-Q8_0.gguf": GGUF} | {f"sub/{n}": b for n, b in parts.items()}
        self.info(0, "hf:owner/repo:q4_k_m")
        self.assertEqual(self.landed(), parts)
        self.info(0, "hf:owner/repo:a b-Q8_0.gguf")
        self.assertIn("a b-Q8_0.gguf", self.info(1, "hf:owner/repo:Q2_K"))
        self.assertIn("not a GGUF", self.info(1, "hf:owner/repo:mmproj-Q4_K_M.gguf"))
        self.assertIn("404", self.info(1, "hf:owner/other"))
        self.assertIn("OWNER/REPO", self.info(1, "hf:../repo"))

    def test_a_broken_download_resumes_in_a_later_run(self):
        self.hub.cuts = [1000, 500, "refuse"]
        self.assertIn("HF_TOKEN", self.info(1))
        self.assertEqual(self.landed(), {})
        self.info(0)
        self.assertEqual(self.hub.requests[-1][1]["Range"], "bytes=1500-")
        self.assertEqual(self.landed(), {"m-Q8_0.gguf": GGUF})

    def test_a_server_that_ignores_ranges_starts_over(self):
        self.hub.cuts, self.hub.ranges = [1000], False
        self.info(0)
        self.assertEqual(self.landed(), {"m-Q8_0.gguf": GGUF})

    def test_a_wrong_size_does_not_land(self):
        for self.hub.corrupt in (lambda body: body + b"x", lambda body: body[:-1]):
            self.assertIn(str(len(GGUF)), self.info(1))
            self.assertEqual(self.landed(), {})

    def test_a_full_disk_keeps_what_was_there(self):
        def fill_disk():
            signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
            resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))

        self.hub.files["m-Q4_0.gguf"] = GGUF[::-1]
        self.info(0, "hf:owner/repo:Q8_0")
        self.assertRegex(self.info(1, "hf:owner/repo:Q4_0", fill_disk), "cannot write: File too large")
        self.assertEqual(self.landed(), {"m-Q8_0.gguf": GGUF})
        self.info(1, "hf:owner/repo:Q4_0")
        self.assertEqual(self.hub.requests[-1][1]["Range"], "bytes=5000-")
        self.assertEqual(self.landed(), self.hub.files)

    def test_a_damaged_cache_heals(self):
        self.info(0)
        (self.cache / "owner/repo/m-Q8_0.gguf").write_bytes(b"cut")
        self.info(0)
        self.assertEqual(self.landed(), {"m-Q8_0.gguf": GGUF})

    def test_listed_paths_stay_in_the_cache(self):
        self.hub.files = {"../escaped.gguf": GGUF}
        self.info(1)
        self.assertEqual(self.landed(), {})

    def test_the_token_goes_to_the_endpoint_only(self):
        storage = self.start_hub()
        self.hub.redirect = storage.url
        self.info(0, HF_TOKEN="secret")
        self.assertEqual({headers["Authorization"] for _, headers in self.hub.requests}, {"Bearer secret"})
        self.assertEqual([headers["Authorization"] for _, headers in storage.requests], [None])

    def test_a_proxy_is_used(self):
        proxy = self.start_hub()
        self.info(0, http_proxy=proxy.url)
        self.assertEqual(self.hub.requests, [])
        self.assertTrue(proxy.requests[0][0].startswith(self.hub.url))


if __name__ == "__main__":
    unittest.main()
