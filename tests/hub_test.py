"""`hf:` downloads, against a hub on loopback. The tests beside huggingface_hub are skipped without it."""

import fcntl
import hashlib
import importlib.util
import json
import re
import resource
import signal
import subprocess
import sys
import threading
import unittest
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from commands import BIN, DATA, CommandTest, tfx


def files_of(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in sorted(folder.rglob("*")) if path.is_file()}


def retrained(data):
    return data[:-300] + bytes([data[-300] ^ 1]) + data[-299:]


def git_sha1(data):
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


def in_lfs(name):
    return name.endswith((".gguf", ".safetensors"))


def etag(name, data):
    return hashlib.sha256(data).hexdigest() if in_lfs(name) else git_sha1(data)


def listed(name, data):
    entry = {"type": "file", "path": name, "size": len(data), "oid": git_sha1(data)}
    if in_lfs(name):
        entry |= {"oid": git_sha1(b"pointer"), "lfs": {"oid": etag(name, data), "size": len(data), "pointerSize": 7}}
    return entry


GGUF = (DATA / "models/qwen3.gguf").read_bytes()
FOLDER = files_of(DATA / "hf/qwen3moe")
PARTS = files_of(DATA / "quants/split")
NAME = "hf:owner/repo"


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def send(self, status, body=b"", headers=None, cut=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:cut])

    def do_GET(self):
        hub, url = self.server, urlsplit(self.path)
        route = re.fullmatch(r"(?:/api/models)?/owner/repo(?:/(revision|tree|resolve)/([^/]+)/?(.*))?", url.path)
        kind, revision, name = (unquote(part or "") for part in route.groups()) if route else ("", "?", "")
        commit = hub.refs.get(revision or "main", revision)
        hub.requests.append((kind if self.command == "GET" else "head", self.path, self.headers))
        if commit not in hub.commits:
            return self.send(404)
        files, step = hub.commits[commit], hub.script[kind].pop(0) if hub.script.get(kind) else None
        if isinstance(step, tuple):
            return self.send(step[0], headers=step[1])
        if callable(step):
            step = step()
        if kind == "tree":
            entries = [hub.listed(*file) for file in files.items()]
            link = {"Link": f'<{hub.redirect or hub.url}{url.path}?cursor=1>; rel="next"'}
            page, headers = (entries[1:], {}) if "cursor" in url.query else (entries[:1], link)
            return self.send(200, json.dumps(page).encode(), headers)
        if kind != "resolve":
            return self.send(200, json.dumps({"id": "owner/repo", "sha": commit}).encode())
        if hub.redirect:
            return self.send(302, headers={"Location": hub.redirect + url.path})
        body, marks = hub.corrupt(files[name]), {"X-Repo-Commit": commit, "ETag": f'"{etag(name, files[name])}"'}
        if not hub.longest_range or "Range" not in self.headers:
            return self.send(200, body, marks, step)
        first = int(re.search(r"\d+", self.headers["Range"])[0])
        part = body[first : first + hub.longest_range]
        return self.send(206, part, {"Content-Range": f"bytes {first}-{first + len(part) - 1}/{len(body)}"}, step)

    do_HEAD = do_GET


class Hub(ThreadingHTTPServer):
    """`script` has steps for the next requests of a kind: (status, headers), a length to cut at, or a function."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.commits, self.refs, self.requests, self.script = {}, {}, [], {}
        self.longest_range, self.redirect, self.corrupt, self.listed = 10**9, None, bytes, listed
        self.push({"m-Q8_0.gguf": GGUF})

    def push(self, files, branch="main"):
        self.refs[branch] = commit = git_sha1(b"%d" % len(self.commits))
        self.commits[commit] = files
        return commit

    def headers(self, kind, name):
        return [headers[name] for each, _, headers in self.requests if each == kind]


class HubTest(CommandTest):
    def start_hub(self):
        hub = Hub()
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        self.addCleanup(hub.server_close)
        self.addCleanup(hub.shutdown)
        return hub

    def setUp(self):
        super().setUp()
        self.hub = self.start_hub()
        self.cache = self.folder / ".cache/huggingface/hub"
        self.repo = self.cache / "models--owner--repo"
        self.variables = {"HOME": str(self.folder), "HF_ENDPOINT": self.hub.url}

    def info(self, status, name=NAME, prepare=None, **variables):
        result = tfx("info", "-m", name, env=self.variables | variables, preexec_fn=prepare)
        self.assertEqual(result.returncode, status, result.stderr)
        return result.stderr

    def write(self, folder, files):
        for name, data in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(data)

    def landed(self, revision="main"):
        ref = self.repo / "refs" / revision
        return files_of(self.repo / "snapshots" / (ref.read_text() if ref.exists() else revision))

    def check_no_request(self, *arguments, **variables):
        self.hub.requests.clear()
        message = self.info(*arguments, **variables)
        self.assertEqual(self.hub.requests, [])
        return message


class Choice(HubTest):
    def test_a_folder_downloads_once_and_then_works_offline(self):
        wanted = FOLDER | {"generation_config.json": b"{}", "added_tokens.json": b"{}"}
        wanted["additional_chat_templates/tool_use.jinja"] = b""
        self.hub.push(wanted | {"onnx/model.onnx": b"x", "pytorch_model.bin": b"x"})
        self.assertIn("model.safetensors: 100%", self.info(0))
        self.assertEqual(self.landed(), wanted)
        self.check_no_request(0)

    def test_the_modules_of_an_embedder_come_with_it(self):
        wanted = files_of(DATA / "retrieval/bert-dense")
        self.hub.push(wanted | {"onnx/config.json": b"x", "2_Dense/pytorch_model.bin": b"x"})
        self.info(0)
        self.assertEqual(self.landed(), wanted)

    def test_selectors(self):
        parts = {f"sub/{name}": data for name, data in PARTS.items()}
        self.hub.push({"mmproj-Q4_K_M.gguf": b"x", "a b@c-Q8_0.gguf": GGUF} | parts)
        self.info(0, f"{NAME}:q4_k_m")
        self.assertEqual(self.landed(), parts)
        self.info(0, f"{NAME}:a b@c-Q8_0.gguf")
        self.assertIn("a b@c-Q8_0.gguf", self.info(1, f"{NAME}:Q2_K"))
        self.assertIn("not a GGUF", self.info(1, f"{NAME}:mmproj-Q4_K_M.gguf"))
        self.assertIn("404", self.info(1, "hf:owner/other"))
        for name in ("hf:../repo", "hf:a--b/c", f"{NAME}@", f"{NAME}@../../x"):
            self.assertIn("OWNER/REPO", self.info(1, name))

    def test_a_sidecar_is_not_taken_for_the_model(self):
        sidecars = dict.fromkeys(("imatrix.gguf", "m.imatrix.gguf", "mtp-m-Q4_K_M.gguf", "m-MMPROJ-Q8_0.gguf"), b"x")
        self.hub.push(sidecars)
        self.assertIn("no file is a model", self.info(1))
        self.hub.push(sidecars | {"imatrix/Model-MTP-IQ4_XS.gguf": GGUF})
        self.info(0)

    def test_listed_names_stay_in_the_cache(self):
        for name in ("../../../escaped.gguf", f"{self.folder}/escaped.gguf", "a/../../b.gguf", "..\0/c.gguf"):
            self.hub.push({name: GGUF})
            self.info(1)
        self.hub.push({"m.gguf": GGUF})
        self.hub.listed = lambda *file: listed(*file) | {"lfs": {"oid": "../" * 3 + "a" * 55}}
        self.assertIn("no hash", self.info(1))
        self.hub.commits["../.."], self.hub.refs["main"] = {"m.gguf": GGUF}, "../.."
        self.assertIn("did not answer with a commit", self.info(1))
        self.assertEqual(list(self.folder.iterdir()), [])


def with_type(data, tensor, kind):
    """The GGUF file with another type for a matrix."""
    at = data.index(tensor) + len(tensor) + 20
    return data[:at] + bytes([kind]) + data[at + 1 :]


class Refusals(HubTest):
    def check_refused(self, files, *words):
        self.hub.push(files)
        for _ in range(2):  # Nothing is left from which a second run would resume, past the header.
            message = self.info(1)
            for word in words:
                self.assertIn(word, message)
            self.assertEqual(files_of(self.repo), {})

    def test_a_gguf_file_is_refused_by_its_header(self):
        self.check_refused({"m.gguf": with_type(GGUF, b"token_embd.weight", 139)}, "IQ4_K", "docs/formats.md")
        self.check_refused({"m.gguf": GGUF.replace(b"qwen3", b"other")}, "'other'", "docs/add-an-architecture.md")

    def test_a_later_part_is_checked_before_the_first_is_fetched(self):
        first, second, third = PARTS
        tensor = re.search(rb"blk\.\d+\.(attn_[qkv]|ffn_(up|gate|down))\.weight", PARTS[second])[0]
        files = PARTS | {first: PARTS[first] + bytes(17 << 20), second: with_type(PARTS[second], tensor, 200)}
        self.check_refused(files, "GGUF type 200")
        self.assertFalse([path for _, path, _ in self.hub.requests if path.endswith((first, third))])
        self.hub.push(files | {second: PARTS[second]})
        self.info(0)

    def test_a_folder_is_refused_by_its_config(self):
        config = json.loads(FOLDER["config.json"])
        changes = {"awq": {"quantization_config": {"quant_method": "awq"}}, "'other'": {"model_type": "other"}}
        for word, change in changes.items():
            self.check_refused(
                dict(reversed(FOLDER.items())) | {"config.json": json.dumps(config | change).encode()}, word
            )
        fetched = {path.rsplit("/", 1)[1] for kind, path, _ in self.hub.requests if kind == "resolve"}
        self.assertEqual(fetched, {"config.json"})


class Revisions(HubTest):
    def test_a_push_during_a_download_does_not_reach_it(self):
        self.hub.push(PARTS)
        self.hub.script["resolve"] = [lambda: self.hub.push({k: retrained(v) for k, v in PARTS.items()}) and None]
        self.info(0)
        self.assertEqual(self.landed(), PARTS)

    def test_a_push_between_two_tries_mixes_nothing(self):
        self.hub.push(PARTS)
        self.hub.script["resolve"] = [None, len(min(PARTS.values(), key=len)) - 1, (403, {})]
        self.info(1)
        self.hub.push(new := {name: retrained(data) for name, data in PARTS.items()})
        self.info(0)
        self.assertEqual(self.landed(), new)

    def test_a_revision_is_a_branch_or_a_commit(self):
        first, other = self.hub.refs["main"], {"m-Q8_0.gguf": retrained(GGUF)}
        self.hub.push(other, "refs/pr/1")
        self.info(0, f"{NAME}@refs/pr/1:Q8_0")
        self.info(0, f"{NAME}:Q8_0@{first}")
        self.assertEqual((self.landed("refs/pr/1"), self.landed(first)), (other, {"m-Q8_0.gguf": GGUF}))
        self.check_no_request(0, f"{NAME}@{first}")
        self.check_no_request(0, f"{NAME}@refs/pr/1", HF_HUB_OFFLINE="1")
        self.assertIn(f"@{first}", self.check_no_request(1, HF_HUB_OFFLINE="1"))
        self.assertIn("404", self.info(1, f"{NAME}@nothing"))

    def test_naming_the_branch_updates_and_fetches_only_what_changed(self):
        self.hub.push(FOLDER)
        self.info(0)
        self.hub.push(new := FOLDER | {"config.json": FOLDER["config.json"] + b" "})
        self.check_no_request(0)
        self.info(0, f"{NAME}@main")
        self.assertEqual((self.landed(), len(self.hub.headers("resolve", "Host"))), (new, 1))
        self.hub.script["revision"] = [(403, {})]
        self.assertIn("cached commit", self.info(0, f"{NAME}@main"))


class Transfers(HubTest):
    def test_a_broken_download_resumes_in_a_later_run(self):
        self.hub.script["resolve"] = [1000, 500, (403, {})]
        self.assertIn("HF_TOKEN", self.info(1))
        self.assertEqual(files_of(self.repo), {f"blobs/{etag('.gguf', GGUF)}.incomplete": GGUF[:1500]})
        self.info(0)
        self.assertEqual(self.hub.headers("resolve", "Range"), [None, "bytes=1000-", "bytes=1500-", "bytes=1500-"])
        self.assertEqual(self.landed(), {"m-Q8_0.gguf": GGUF})

    def test_a_damaged_part_is_fetched_again(self):
        self.write(self.repo, {f"blobs/{etag('.gguf', GGUF)}.incomplete": bytes(1000)})
        self.info(0)
        self.assertEqual(self.landed(), {"m-Q8_0.gguf": GGUF})

    def test_a_server_may_ignore_or_shorten_ranges(self):
        for self.hub.longest_range in (0, len(GGUF) // 9):
            self.hub.push(files := {"m.gguf": GGUF + bytes(self.hub.longest_range)})
            self.hub.script["resolve"] = [1000]
            self.info(0, f"{NAME}@main")
            self.assertEqual(self.landed(), files)

    def test_a_file_above_50_gb_is_asked_for_in_ranges(self):
        self.hub.listed = lambda *file: listed(*file) | {"size": 60 * 10**9}
        self.hub.script["resolve"] = [None, (403, {})]
        self.info(1)
        expected = [f"bytes={first}-{first + 10**10 - 1}" for first in (0, len(GGUF))]
        self.assertEqual(self.hub.headers("resolve", "Range"), expected)

    def test_a_wrong_size_or_hash_does_not_land(self):
        damages = {
            lambda body: body + b"x": str(len(GGUF)),
            lambda body: body[:-1]: str(len(GGUF)),
            retrained: "SHA-256",
        }
        for self.hub.corrupt, words in damages.items():
            self.assertIn(words, self.info(1))
            self.assertEqual(files_of(self.repo), {})
        self.hub.push(FOLDER)
        self.assertRegex(self.info(1), "config.json arrived damaged: its git SHA-1")
        self.assertEqual(files_of(self.repo), {})

    def test_a_full_disk_keeps_what_was_there(self):
        def fill_disk():
            signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
            resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))

        self.hub.push(files := {"m-Q8_0.gguf": GGUF, "m-Q4_0.gguf": GGUF[::-1]})
        self.info(0, f"{NAME}:Q8_0")
        self.assertRegex(self.info(1, f"{NAME}:Q4_0", fill_disk), "cannot write: File too large")
        self.assertEqual(self.landed(), {"m-Q8_0.gguf": GGUF})
        self.info(1, f"{NAME}:Q4_0")
        self.assertEqual(self.hub.headers("resolve", "Range")[-1], "bytes=5000-")
        self.assertEqual(self.landed(), files)

    def test_every_kind_of_request_waits_as_it_is_told(self):
        self.hub.script = {
            "revision": [(500, {})],
            "tree": [(429, {"RateLimit": '"api";r=0;t=1'})],
            "resolve": [(503, {"Retry-After": 1})],
        }
        self.assertEqual(self.info(0).count("waiting 1 s"), 2)
        self.hub.script["revision"] = [(429, {"Retry-After": 7200})]
        self.assertIn("try again in 7200 s", self.info(1, f"{NAME}:Q2_K"))

    def test_a_proxy_is_used(self):
        proxy = self.start_hub()
        self.info(0, http_proxy=proxy.url)
        self.assertEqual(self.hub.requests, [])
        self.assertTrue(proxy.requests[0][1].startswith(self.hub.url))


class Tokens(HubTest):
    def test_the_token_goes_to_the_endpoint_only(self):
        storage = self.start_hub()
        self.hub.redirect = storage.url
        self.info(0, HF_TOKEN="secret")
        self.assertEqual({headers["Authorization"] for *_, headers in self.hub.requests}, {"Bearer secret"})
        self.assertEqual(
            storage.headers("tree", "Authorization") + storage.headers("resolve", "Authorization"), [None] * 2
        )

    def test_where_the_token_comes_from(self):
        self.write(
            self.folder, {".cache/huggingface/token": b"usual\n", "hf/token": b"moved", "t": b"\xef\xbb\xbfown\r\n"}
        )
        variables = {}
        for more, expected in (
            ({}, "Bearer usual"),
            ({"HF_HOME": "~/hf"}, "Bearer moved"),
            ({"HF_TOKEN_PATH": str(self.folder / "t")}, "Bearer own"),
            ({"HF_TOKEN": " given\n"}, "Bearer given"),
            ({"HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}, None),
        ):
            variables |= more
            self.info(1, f"{NAME}@nothing", **variables)
            self.assertEqual(self.hub.headers("revision", "Authorization")[-1], expected)


class Caches(HubTest):
    def test_the_layout(self):
        commit = self.hub.push({"sub/m.gguf": GGUF})
        self.info(0)
        blob, repo = etag(".gguf", GGUF), "models--owner--repo"
        inner = (f"blobs/{blob}", "refs/main", f"snapshots/{commit}/sub/m.gguf", f"trees/{commit}.json")
        self.assertEqual(list(files_of(self.cache)), [f".locks/{repo}/{blob}.lock", *(f"{repo}/{n}" for n in inner)])
        self.assertEqual((self.repo / "refs/main").read_text(), commit)
        self.assertEqual(str((self.repo / inner[2]).readlink()), f"../../../blobs/{blob}")

    def test_where_the_cache_is(self):
        variables = {}
        for name, below in (
            ("XDG_CACHE_HOME", "huggingface/hub"),
            ("HF_HOME", "hub"),
            ("HF_HUB_CACHE", ""),
            ("TFX_CACHE", ""),
        ):
            variables[name] = str(self.folder / name)
            self.info(0, **variables)
            self.assertTrue((self.folder / name / below / "models--owner--repo/refs/main").exists(), name)

    def test_offline_means_no_request(self):
        for variable, value in (("HF_HUB_OFFLINE", "1"), ("HF_HUB_OFFLINE", "True"), ("TRANSFORMERS_OFFLINE", "yes")):
            self.assertIn(variable, self.check_no_request(1, **{variable: value}))
        self.info(0, HF_HUB_OFFLINE="0")

    def test_a_damaged_cache_heals(self):
        self.info(0)
        commit = self.hub.refs["main"]
        for name in (f"snapshots/{commit}/m-Q8_0.gguf", "refs/main", f"trees/{commit}.json"):
            (self.repo / name).write_bytes(b"cut")
            self.info(0)
            self.assertEqual(self.landed(), {"m-Q8_0.gguf": GGUF})

    def test_a_snapshot_without_links_or_a_list_is_used(self):
        commit = self.hub.push(FOLDER)
        self.write(
            self.repo, {f"snapshots/{commit}/{k}": v for k, v in FOLDER.items()} | {"refs/main": commit.encode()}
        )
        self.check_no_request(0, HF_HUB_OFFLINE="1")
        self.write(self.repo, {f"snapshots/{commit}/model.safetensors": retrained(FOLDER["model.safetensors"])})
        self.info(0)
        self.assertEqual((self.landed(), len(self.hub.headers("resolve", "Host"))), (FOLDER, 1))

    def test_another_download_of_the_file_is_waited_for(self):
        blob = etag(".gguf", GGUF)
        self.write(self.cache, {(name := f".locks/models--owner--repo/{blob}.lock"): b""})
        with (self.cache / name).open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            command = [BIN / "tfx", "info", "-m", NAME]
            process = subprocess.Popen(command, env=self.variables, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
            self.assertIn(b"waiting", process.stderr.readline())
            self.write(self.repo, {f"blobs/{blob}": GGUF})
        process.communicate()
        self.assertEqual((process.returncode, self.hub.headers("resolve", "Host")), (0, []))

    def test_models_are_listed_and_removed(self):
        def models(*arguments):
            return self.output("models", *arguments, env=self.variables)

        self.assertEqual(models(), "")
        self.hub.push({"m-Q8_0.gguf": GGUF, "m-Q4_0.gguf": retrained(GGUF), "copy-F16.gguf": GGUF})
        for quant in ("Q8_0", "Q4_0", "F16"):
            self.info(0, f"{NAME}:{quant}")
        self.write(self.folder / ".cache/tfx/old/model", {"a.gguf": GGUF, ".tfx/manifest-.json": b"{}"})
        self.write(self.cache / "datasets--owner--repo", {"kept": b"1"})
        names = ["hf:owner/repo", ":copy-F16.gguf", ":m-Q4_0.gguf", ":m-Q8_0.gguf", "hf:old/model", ":a.gguf"]
        self.assertEqual([line.split()[-1] for line in models().splitlines()], names)

        models("rm", f"{NAME}:Q8_0", "owner/repo:Q4_0")
        self.assertEqual(list(files_of(self.repo / "blobs").values()), [GGUF])
        self.check_no_request(0, f"{NAME}:F16")
        for name, words in ((f"{NAME}:Q4_0", "not among"), (f"{NAME}@other", "not among"), ("../hub", "form")):
            self.check_fails(1, words, "models", "rm", name, env=self.variables)
        models("rm", f"{NAME}@main")
        self.assertEqual(files_of(self.repo), {})
        models("rm", NAME, "old/model")
        self.assertEqual((models("ls"), files_of(self.cache / "datasets--owner--repo")), ("", {"kept": b"1"}))
        self.info(0, f"{NAME}:Q4_0")

    def test_what_release_0_1_stored_still_opens(self):
        for folder, variables in ((".cache/tfx", {}), ("own", {"TFX_CACHE": str(self.folder / "own")})):
            for selector, manifest, files in (("", "", FOLDER), (":s/a b.gguf", "s+a%20b.gguf", {"s/a b.gguf": GGUF})):
                sizes = json.dumps({name: len(data) for name, data in files.items()}).encode()
                self.write(self.folder / folder / "owner/repo", files | {f".tfx/manifest-{manifest}.json": sizes})
                self.check_no_request(0, NAME + selector, **variables)


@unittest.skipUnless(importlib.util.find_spec("huggingface_hub"), "huggingface_hub is not installed")
class BesideHuggingFaceHub(HubTest):
    def python(self, code):
        command = [sys.executable, "-c", f"from huggingface_hub import *\nrepo = 'owner/repo'\n{code}"]
        result = subprocess.run(command, env=self.variables, capture_output=True, text=True)
        self.assertEqual(result.returncode, 0, result.stderr)

    def test_it_finds_what_tfx_fetched(self):
        self.hub.push(FOLDER)
        self.info(0)
        self.python(
            "snapshot_download(repo, local_files_only=True)\n"
            "hf_hub_download(repo, 'config.json', local_files_only=True)\n"
            "snapshot_download(repo)\n"
            "scan = scan_cache_dir()\n"
            f"assert not scan.warnings and scan.size_on_disk == {sum(map(len, FOLDER.values()))}"
        )
        self.assertEqual(len(self.hub.headers("resolve", "Host")), len(FOLDER))

    def test_tfx_finds_what_it_fetched(self):
        self.hub.push(FOLDER)
        self.hub.push(PARTS, "gguf")
        self.python(f"snapshot_download(repo)\nfor name in {list(PARTS)}: hf_hub_download(repo, name, revision='gguf')")
        self.check_no_request(0)
        self.check_no_request(0, f"{NAME}@gguf", HF_HUB_OFFLINE="1")
        self.info(0, f"{NAME}@gguf")
        self.assertEqual(self.hub.headers("resolve", "Host"), [])


if __name__ == "__main__":
    unittest.main()
