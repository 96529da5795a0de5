"""`tfx serve` on a tiny random model, through plain HTTP. check_server.py uses OpenAI's client and a real model."""

import base64
import io
import json
import select
import shutil
import socket
import struct
import subprocess
import time
import unittest
import wave
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from commands import AUDIO, BIN, DATA, QWEN, SANITIZED
from server import ServerTest

CHAT, COMPLETIONS, EMBEDDINGS = "/v1/chat/completions", "/v1/completions", "/v1/embeddings"
HELLO = {"messages": [{"role": "user", "content": "hello"}], "temperature": 0, "max_tokens": 12}
ENDLESS = {"prompt": "x", "max_tokens": 10**6, "grammar": "root ::= run{1000}\nrun ::= [a-z]{1000}"}
CITY = {"type": "object", "properties": {"city": {"enum": ["Oslo", "Lima"]}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": name, "parameters": CITY}} for name in ("weather", "time")]


class Generation(ServerTest):
    def choice(self, **changes):
        return self.ask(CHAT, HELLO | changes)["choices"][0]

    def events(self, route, body):
        *events, done, _ = self.send(route, body | {"stream": True}).getresponse().read().decode().split("\n\n")
        self.assertEqual(done, "data: [DONE]")
        return [json.loads(event.removeprefix("data: ")) for event in events]

    def test_chat_equals_run_and_its_stream(self):
        self.start()
        self.assertEqual(self.ask("/health"), {"status": "ok"})
        self.assertEqual(self.ask("/v1/models")["data"], [self.ask("/v1/models/qwen3.gguf")])
        answer = self.ask(CHAT, HELLO)
        text = answer["choices"][0]["message"]["content"]
        run = subprocess.run(
            [BIN / "tfx", "run", "-m", QWEN, "-p", "hello", "--temp", "0", "-n", "12"], capture_output=True
        )
        self.assertEqual(text + "\n", run.stdout.decode())
        self.assertEqual((answer["choices"][0]["finish_reason"], answer["usage"]["completion_tokens"]), ("length", 12))

        *chunks, last = self.events(CHAT, HELLO | {"stream_options": {"include_usage": True}})
        self.assertEqual("".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks), text)
        self.assertEqual([chunk["choices"][0]["finish_reason"] for chunk in chunks[-2:]], [None, "length"])
        self.assertEqual(last["usage"]["prompt_tokens_details"]["cached_tokens"], last["usage"]["prompt_tokens"] - 1)

    def test_output_options(self):
        self.start()
        stopped = self.choice(grammar='root ::= "<think>hm</think>one, two"', stop=",", max_tokens=None)
        self.assertEqual(stopped["message"], {"role": "assistant", "content": "one", "reasoning_content": "hm"})
        self.assertEqual(stopped["finish_reason"], "stop")
        (token,) = self.output("tokenize", "-m", QWEN, "-p", "#").split()
        biased = self.choice(logit_bias={token: 100}, logprobs=True, top_logprobs=2)
        self.assertEqual(biased["message"]["content"], "#" * 12)
        self.assertEqual(
            [(e["bytes"], len(e["top_logprobs"])) for e in biased["logprobs"]["content"]], [([35], 2)] * 12
        )
        bound = self.choice(response_format={"type": "json_schema", "json_schema": {"schema": CITY}}, max_tokens=None)
        self.assertIn(json.loads(bound["message"]["content"]), [{"city": "Oslo"}, {"city": "Lima"}])

    def test_tool_round_trip(self):
        self.start()
        forced = {"tools": TOOLS, "tool_choice": {"type": "function", "function": {"name": "time"}}, "max_tokens": None}
        choice = self.choice(**forced)
        (call,) = choice["message"]["tool_calls"]
        self.assertEqual((choice["finish_reason"], call["function"]["name"]), ("tool_calls", "time"))
        self.assertIn(json.loads(call["function"]["arguments"])["city"], ["Oslo", "Lima"])
        (streamed,) = self.events(CHAT, HELLO | forced)[1]["choices"][0]["delta"]["tool_calls"]
        self.assertEqual(streamed | {"id": call["id"]}, call | {"index": 0})
        again = [one["message"]["tool_calls"][0] for one in self.ask(CHAT, HELLO | forced | {"n": 3})["choices"]]
        ids = {one["id"] for one in (call, streamed, *again)}
        self.assertEqual(len(ids), 5)
        self.assertRegex(" ".join(ids), "^([a-zA-Z0-9]{9}( |$)){5}$")
        messages = [*HELLO["messages"], choice["message"], {"role": "tool", "tool_call_id": call["id"], "content": "9"}]
        self.assertTrue(self.choice(messages=messages, tools=TOOLS)["message"]["content"])

    def test_strict_and_allowed_tools(self):
        def calls(name, city, **changes):
            text = f"<tool_call>{json.dumps({'name': name, 'arguments': {'city': city}})}</tool_call>"
            body = HELLO | {"tools": tools, "grammar": f"root ::= {json.dumps(text)}", "max_tokens": None} | changes
            whole = self.ask(CHAT, body)["choices"][0]["message"].get("tool_calls", [])
            streamed = [chunk for chunk in self.events(CHAT, body) if "tool_calls" in chunk["choices"][0]["delta"]]
            self.assertEqual(len(whole), len(streamed))
            return len(whole)

        def only_time(mode):
            return {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": TOOLS[1:]}}

        self.start()
        tools = [{"type": "function", "function": TOOLS[0]["function"] | {"strict": True}}, TOOLS[1]]
        self.assertEqual([calls("weather", "Oslo"), calls("weather", "Rome"), calls("time", "Rome")], [1, 0, 1])
        self.assertEqual([calls(name, "Oslo", tool_choice=only_time("auto")) for name in ("weather", "time")], [0, 1])
        forced = self.choice(tools=tools, tool_choice=only_time("required"), max_tokens=None)
        self.assertEqual(forced["message"]["tool_calls"][0]["function"]["name"], "time")
        self.assertTrue(self.choice(tools=tools)["message"]["content"])

    def test_fields_reach_the_template(self):
        def check(text, **changes):
            size = self.ask(CHAT, HELLO | changes)["usage"]["prompt_tokens"]
            self.assertEqual(size, self.ask(COMPLETIONS, {"prompt": text, "max_tokens": 0})["usage"]["prompt_tokens"])

        template = self.folder / "template"
        template.write_text(
            "{{ mine }}{{ yours }}{{ reasoning_effort }}{{ '#' if enable_thinking is false }}{{ verbosity }}"
            "{% for m in messages %}{{ m.name if m.role == 'system' }}|{{ m.content }}{% endfor %}"
        )
        self.start("--chat-template-file", template, "--chat-template-kwargs", '{"mine": "1"}')
        check("1234|hello", chat_template_kwargs={"yours": "234"})
        check("56789|hello", chat_template_kwargs={"mine": "56789"})
        check("1low|hello", reasoning_effort="low")
        check("1none#|hello", reasoning_effort="none")
        check("1high|hello", verbosity="high")
        check("1Ann|hello", messages=[{"role": "system", "name": "Ann", "content": "hello"}])
        check("1|Ann: hello", messages=[{"role": "user", "name": "Ann", "content": "hello"}])
        check("1|never", messages=[{"role": "assistant", "refusal": "never"}])
        described = {"type": "json_schema", "json_schema": {"schema": CITY, "description": "A city."}}
        check("1|hello\n\nA city.", response_format=described)

    def test_caches_can_be_kept_apart(self):
        def cached(**fields):
            return self.ask(CHAT, HELLO | fields)["usage"]["prompt_tokens_details"]["cached_tokens"] > 0

        self.start()
        self.assertEqual([cached(), cached()], [False, True])
        for field in ("cache_salt", "prompt_cache_key", "safety_identifier", "user"):
            self.assertEqual([cached(**{field: name}) for name in ("ann", "bob", "ann")], [False, False, True])

    def test_a_batch_larger_than_the_queue_is_answered(self):
        self.start("-np", 3, "--max-queue", 0)
        batch = {"prompt": [str(i) for i in range(70)], "n": 2, "max_tokens": 2, "temperature": 0, "echo": True}
        texts = [choice["text"] for choice in self.ask(COMPLETIONS, batch)["choices"]]
        self.assertEqual([text.startswith(str(i // 2)) for i, text in enumerate(texts)], [True] * 140)
        streamed = [""] * 140
        for (choice,) in (chunk["choices"] for chunk in self.events(COMPLETIONS, batch)):
            streamed[choice["index"]] += choice["text"]
        self.assertEqual(streamed, texts)
        self.assertEqual(len(self.ask(CHAT, HELLO | {"n": 20, "max_tokens": 1})["choices"]), 20)
        self.assertEqual(len(self.ask(EMBEDDINGS, {"input": batch["prompt"]})["data"]), 70)

    def test_an_oversized_prompt_takes_little_memory(self):
        def peak():
            return int(Path(f"/proc/{self.process.pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024

        self.start(context=64)
        before, text = peak(), "x" * 1_000_000
        for route, body in (
            (CHAT, {"messages": [{"role": "user", "content": text}], "n": 128}),
            (CHAT, {"messages": [{"role": "user", "content": text[:99]}], "stream": True}),
            (COMPLETIONS, {"prompt": ["x"] * 20 + [text], "n": 128, "echo": True, "stream": True}),
            (CHAT, {"messages": [{"role": "assistant", "content": text + "</think>"}]}),
            (CHAT, HELLO | {"tools": [{"type": "function", "function": {"name": "f", "parameters": {"title": text}}}]}),
            (COMPLETIONS, {"prompt": [1] * 200_000, "n": 128}),
            (EMBEDDINGS, {"input": ["x", text]}),
        ):
            self.assertEqual(self.ask(route, body, 400)["code"], "context_length_exceeded")
        if not SANITIZED:
            self.assertLess(peak() - before, 40 * len(text))

    def test_idle_connections_block_nobody(self):
        self.start("-np", 1, "--max-queue", 0)
        silent = [self.enterContext(socket.create_connection(("127.0.0.1", self.port))) for _ in range(200)]
        for client in silent[::2]:
            client.sendall(b"POST /v1/completions HTTP/1.1\r\nContent-Length: 999\r\n\r\n{")
        answer = self.send(CHAT, HELLO).sock
        # They keep trickling in, so a server that made the request wait for their end would never answer it.
        deadline = time.monotonic() + 60
        while not select.select([answer], [], [], 1)[0]:
            self.assertLess(time.monotonic(), deadline)
            for client in silent[::2]:
                client.sendall(b" ")
        self.assertIn(b" 200 ", answer.recv(99))

    def test_a_client_that_has_finished_sending_gets_its_answer(self):
        self.start()
        for stream in (False, True):
            connection = self.send(COMPLETIONS, ENDLESS | {"max_tokens": 200, "stream": stream})
            connection.sock.shutdown(socket.SHUT_WR)
            response = connection.getresponse()
            self.assertEqual(response.status, 200)
            self.assertIn(b'"finish_reason":"length"', response.read())

    def test_pages_that_are_admitted_can_read_answers(self):
        def allowed(origin):
            connection = self.send("/health")
            connection.getresponse().read()
            asked = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
            connection.request("OPTIONS", CHAT, headers=asked | {"Origin": origin})
            responses = [connection.getresponse(), self.send(CHAT, HELLO, Origin=origin).getresponse()]
            if responses[0].status == 204:
                self.assertEqual(responses[0].getheader("Access-Control-Allow-Headers"), "authorization")
            return [(one.status, one.getheader("Access-Control-Allow-Origin") == origin) for one in responses]

        self.start()
        self.assertEqual(allowed("http://localhost:3000"), [(204, True), (200, True)])
        self.assertEqual(allowed("https://example.org"), [(403, False), (403, False)])
        self.start("--api-key", "secret")
        self.assertEqual(allowed("https://example.org"), [(204, True), (401, True)])

    def test_completions_and_embeddings(self):
        self.start()
        ids = [int(word) for word in self.output("tokenize", "-m", QWEN, "-p", "one two").split()]
        choices = self.ask(COMPLETIONS, {"prompt": ["one two", ids], "temperature": 0, "n": 2, "echo": True})["choices"]
        self.assertEqual([(c["index"], c["text"]) for c in choices], [(i, choices[0]["text"]) for i in range(4)])
        chunks = self.events(COMPLETIONS, {"prompt": ids, "temperature": 0, "logprobs": 1})
        self.assertEqual("one two" + "".join(chunk["choices"][0]["text"] for chunk in chunks), choices[0]["text"])
        self.assertEqual(sum(len(chunk["choices"][0]["logprobs"]["tokens"]) for chunk in chunks), 16)
        lists = self.ask(COMPLETIONS, {"prompt": ids, "logprobs": 1, "temperature": 2, "seed": 1})["choices"][0][
            "logprobs"
        ]
        best = [top[token] for token, top in zip(lists["tokens"], lists["top_logprobs"], strict=True)]
        self.assertEqual(best, lists["token_logprobs"])

        plain = self.ask(EMBEDDINGS, {"input": ["x", "one two"]})["data"][1]["embedding"]
        packed = self.ask(EMBEDDINGS, {"input": ids, "encoding_format": "base64"})["data"][0]["embedding"]
        self.assertEqual(list(struct.unpack("<64f", base64.b64decode(packed))), plain)

    def test_a_batch_of_embeddings_equals_single_ones(self):
        self.start()
        texts = [f"text {'x' * (i % 7)} {i}" for i in range(40)]
        data = self.ask(EMBEDDINGS, {"input": texts})["data"]
        self.assertEqual([entry["index"] for entry in data], list(range(40)))
        for i in (0, 15, 16, 39):
            self.assertEqual(data[i]["embedding"], self.ask(EMBEDDINGS, {"input": texts[i]})["data"][0]["embedding"])

    def test_speculation_changes_no_answer(self):
        body = HELLO | {"n": 3, "max_tokens": 40, "temperature": 0.1, "seed": 1}
        repeating = body | {"grammar": 'root ::= "ab, "{30}', "logprobs": True}
        self.start("--no-speculation")
        plain = [self.ask(CHAT, one)["choices"] for one in (body, repeating)]
        self.start()
        self.assertEqual([self.ask(CHAT, one)["choices"] for one in (body, repeating)], plain)
        self.assertNotIn("completion_tokens_details", self.ask(CHAT, body)["usage"])
        for flags, one, expected in zip((["--model-draft", QWEN], ["--lookup"]), (body, repeating), plain, strict=True):
            with self.subTest(flags[0]):
                self.start(*flags, "--draft-max", 3, "--draft-fixed")
                answer = self.ask(CHAT, one)
                self.assertEqual(answer["choices"], expected)
                self.assertGreater(answer["usage"]["completion_tokens_details"]["accepted_prediction_tokens"], 0)

    def test_predictors_change_no_answer_of_several_clients(self):
        models = DATA / "predictors"
        common = {"max_tokens": 40, "temperature": 0.2, "logprobs": 0, "logit_bias": {"2": -100}}
        bodies = [common | {"prompt": prompt, "seed": 1} for prompt in ("one two", "one two three", "four", "five")]

        def answers(model, *flags):
            self.start(*flags, model=models / model, context=128)
            with ThreadPoolExecutor(len(bodies)) as clients:
                return list(clients.map(lambda body: self.ask(COMPLETIONS, body), bodies))

        for model, flags in (("qwen35", ()), ("llama", ("--model-draft", models / "eagle3"))):
            with self.subTest(model):
                plain = answers(model, "--no-speculation")
                guessed = answers(model, *flags, "--draft-max", 2, "--draft-fixed")
                self.assertEqual([one["choices"] for one in guessed], [one["choices"] for one in plain])
        for one in guessed:
            self.assertGreater(one["usage"]["completion_tokens_details"]["accepted_prediction_tokens"], 0)

    def test_images_are_alike_in_run_chat_and_serve(self):
        model, file, other = DATA / "vision/model", DATA / "vision/files/alpha.png", DATA / "vision/files/exif-6.jpg"
        flags = ("-m", model, "--temp", 0, "-n", 12)
        text = self.output("run", *flags, "-p", "hello", "--image", file)
        self.assertNotEqual(text, self.output("run", *flags, "-p", "hello", "--image", other))
        mmproj = ("--mmproj", DATA / "vision/mmproj.gguf")
        self.assertEqual(text, self.output("chat", *flags, *mmproj, input=f"/image {file}\nhello\n"))
        self.check_fails(1, "--mmproj", "run", "-m", QWEN, "-p", "hello", "--image", file)
        self.check_fails(1, "serve_test.py: the image is neither", "run", *flags, "-p", "hello", "--image", __file__)

        def request(url):
            parts = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": "hello"}]
            return HELLO | {"messages": [{"role": "user", "content": parts}]}

        # The server has all that it needs of the folder from its start.
        self.start(model=(served := shutil.copytree(model, self.folder / "served")))
        (served / "model.safetensors").write_bytes(b"")
        inline = "data:image/png;base64," + base64.b64encode(file.read_bytes()).decode()
        self.assertEqual(self.choice(**request(inline))["message"]["content"] + "\n", text)
        self.assertIn("nothing is fetched", self.ask(CHAT, request(file.as_uri()), 400)["message"])
        self.assertIn("cut or damaged", self.ask(CHAT, request(inline[:-80]), 400)["message"])

    def test_other_image_encoders_are_chosen_from_their_files(self):
        file = DATA / "vision/files/rgb.png"
        inline = "data:image/png;base64," + base64.b64encode(file.read_bytes()).decode()
        parts = [{"type": "image_url", "image_url": {"url": inline}}, {"type": "text", "text": "hello"}]
        for name in ("smolvlm", "qwen35"):
            flags = ("-m", DATA / "towers" / name, "--temp", 0, "-n", 12)
            text = self.output("run", *flags, "-p", "hello", "--image", file)
            self.assertNotEqual(text, self.output("run", *flags, "-p", "hello"))
            self.assertEqual(text, self.output("chat", *flags, input=f"/image {file}\nhello\n"))
            self.start(model=DATA / "towers" / name, context=None)
            self.assertEqual(
                self.choice(messages=[{"role": "user", "content": parts}])["message"]["content"] + "\n", text
            )

    def test_sounds_are_alike_in_run_chat_and_serve(self):
        model, file = AUDIO / "model", DATA / "audio/files/44100-2-PCM_16.flac"
        flags = ("--temp", 0, "-n", 12, "-l", "7-inf")
        text = self.output("run", "-m", model, *flags, "--audio", file)
        gguf = ("-m", AUDIO / "tiny.gguf", "--mmproj", AUDIO / "mmproj-tiny.gguf", "-sys", "Perform ASR.")
        self.assertEqual(text, self.output("chat", *gguf, *flags, input=f"/audio {file}\n\n"))
        self.check_fails(1, "serve_test.py: the sound is not WAV", "run", "-m", model, "--audio", __file__)
        self.check_fails(1, "need 'lfm2'", "run", *gguf, "--image", file)

        def request(data):
            parts = [
                {"type": "input_audio", "input_audio": {"data": base64.b64encode(data).decode(), "format": "flac"}}
            ]
            messages = [{"role": "system", "content": "Perform ASR."}, {"role": "user", "content": parts}]
            return HELLO | {"messages": messages, "logit_bias": {"7": -100}}

        self.start(model=model)
        self.assertEqual(self.choice(**request(file.read_bytes()))["message"]["content"] + "\n", text)
        self.assertIn("damaged", self.ask(CHAT, request(file.read_bytes()[:-80]), 400)["message"])

    def test_bad_requests_are_named(self):
        self.start("--max-body", 20000)
        for words, changes in {
            "'messages' needs": {"messages": []},
            "'messages[0].role'": {"messages": [{"role": "pirate", "content": ""}]},
            "'messages[0].content[0].type'": {"messages": [{"role": "user", "content": [{"type": "video"}]}]},
            "'max_tokens'": {"max_tokens": -2},
            "temperature": {"temperature": -1},
            "'stream'": {"stream": "yes"},
            "'logit_bias.999'": {"logit_bias": {"999": 1}},
            "'tool_choice'": {"tool_choice": "required"},
            "'tool_choice.type'": {"tools": TOOLS, "tool_choice": {"type": "custom", "custom": {"name": "time"}}},
            "'chat_template_kwargs'": {"chat_template_kwargs": [1]},
            "'reasoning_effort'": {"reasoning_effort": "high"},
            "'verbosity'": {"verbosity": "low"},
            "'modalities[1]'": {"modalities": ["text", "audio"]},
            "'web_search_options'": {"web_search_options": {}},
            "'top_logprobs'": {"top_logprobs": 2},
            "'messages[0].function_call'": {"messages": [{"role": "assistant", "function_call": {"name": "time"}}]},
            "uniqueItems": {"response_format": {"type": "json_object", "schema": {"uniqueItems": True}}},
        }.items():
            self.assertIn(words, self.ask(CHAT, HELLO | changes, 400)["message"])
        for body in (b"", b"{", b"[]", b'{"prompt": "\xff"}', b"[" * 9999, b'{"prompt": []}', b'{"prompt": [-1]}'):
            self.ask(COMPLETIONS, body, 400)
        self.assertIn("20000", self.ask(COMPLETIONS, {"prompt": "x" * 20000}, 413)["message"])
        self.ask("/v2", status=404)
        self.ask("/v1/models", status=403, Host="example.org")
        self.ask(CHAT, HELLO, 403, Origin="https://example.org")
        self.check_fails(1, "cannot listen", "serve", "-m", QWEN, "--port", self.port)

    def test_api_key(self):
        self.start("--api-key", "secret")
        self.ask("/health")
        for header in ({}, {"Authorization": "Bearer secre"}, {"Authorization": "Bearer secrets"}):
            self.assertEqual(self.ask(CHAT, HELLO, 401, **header)["code"], "invalid_api_key")
        self.ask(CHAT, HELLO, Authorization="Bearer secret")

    def wait_for(self, status):
        deadline = time.monotonic() + 30
        while self.send(CHAT, HELLO).getresponse().status != status:
            self.assertLess(time.monotonic(), deadline)

    def test_a_client_that_leaves_frees_its_own_slot(self):
        self.start("-np", 2, "--max-queue", 0)
        staying = self.send(COMPLETIONS, ENDLESS | {"stream": True}).getresponse()
        for stream in (True, False):
            leaving = self.send(COMPLETIONS, ENDLESS | {"stream": stream})
            time.sleep(1)
            self.wait_for(429)
            self.assertEqual(self.ask(CHAT, HELLO, 429)["code"], "queue_full")
            leaving.close()
            self.wait_for(200)
        self.process.terminate()
        self.assertEqual(staying.read().decode().count("the server is stopping"), 1)
        self.assertEqual(self.process.wait(30), 0)

    def test_a_client_that_leaves_ends_the_encoding_of_its_sounds(self):
        def request(levels):
            parts = []
            for level in levels:
                with io.BytesIO() as file, wave.open(file, "wb") as sound:
                    sound.setparams((1, 1, 1000, 0, "NONE", ""))
                    sound.writeframes(bytes([level, 0]) * 50_000)
                    parts.append(
                        {"type": "input_audio", "input_audio": {"data": base64.b64encode(file.getvalue()).decode()}}
                    )
            return HELLO | {"messages": [{"role": "user", "content": parts}], "max_tokens": 1}

        self.start(model=AUDIO / "model")
        self.check_leaving_ends_the_work(CHAT, request([98]), request(range(1, 33)))

    def test_concurrent_answers_equal_lone_ones(self):
        self.start()
        requests = [{"messages": [{"role": "user", "content": f"{i} " * 60 * i}], "max_tokens": 80} for i in range(8)]
        with ThreadPoolExecutor(8) as pool:
            together = list(pool.map(lambda request: self.choice(**request), requests))
        self.assertEqual(together, [self.choice(**request) for request in requests])


if __name__ == "__main__":
    unittest.main()
