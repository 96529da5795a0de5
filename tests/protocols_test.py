"""The server's other protocols and routes. A `grammar` makes the tiny random model say what a test needs."""

import base64
import json
import math
import os
import random
import re
import resource
import unittest
from concurrent.futures import ThreadPoolExecutor

from commands import DATA, QWEN, SANITIZED, rows
from server import ServerTest

CHAT, MESSAGES, RESPONSES = "/v1/chat/completions", "/v1/messages", "/v1/responses"
CITY = {"type": "object", "properties": {"city": {"enum": ["Oslo"]}}, "required": ["city"]}
CALL = '<tool_call>{"name": "weather", "arguments": {"city": "Oslo"}}</tool_call>'
SAYING = {"grammar": "root ::= " + json.dumps(f"<think>hm</think>One moment.{CALL}")}
TEMPLATE = """{{ tools | tojson }}{{ enable_thinking }}{% for m in messages %}[{{ m.role }} {{ m.reasoning_content }}
{{ m.content }} {{ m.tool_call_id }} {{ m.tool_calls | default([]) | tojson }}]{% endfor %}"""
FUNCTION = {"name": "weather", "description": "Tells it.", "parameters": CITY}
# One conversation in each protocol.
AS_CHAT = {
    "tools": [{"type": "function", "function": FUNCTION}],
    "messages": [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Rain?"},
        {
            "role": "assistant",
            "content": "Wait.",
            "reasoning": "hm",
            "tool_calls": [{"id": "c1", "function": {"name": "weather", "arguments": {"city": "Oslo"}}}],
        },
        {"role": "tool", "tool_call_id": "c1", "content": "Yes."},
        {"role": "user", "content": "And now?"},
    ],
}
AS_MESSAGES = {
    "tools": [{"name": "weather", "description": "Tells it.", "input_schema": CITY}],
    "system": [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}],
    "messages": [
        {"role": "user", "content": "Rain?"},
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "hm", "signature": ""},
                {"type": "text", "text": "Wait."},
                {"type": "tool_use", "id": "c1", "name": "weather", "input": {"city": "Oslo"}},
            ],
        },
        {
            "role": "user",
            "content": [
                {"type": "tool_result", "tool_use_id": "c1", "content": "Yes."},
                {"type": "text", "text": "And now?"},
            ],
        },
    ],
}
AS_RESPONSES = {
    "tools": [{"type": "function", **FUNCTION}],
    "instructions": "Be brief.",
    "input": [
        {"role": "user", "content": [{"type": "input_text", "text": "Rain?"}]},
        {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "hm"}]},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Wait."}]},
        {"type": "function_call", "call_id": "c1", "name": "weather", "arguments": '{"city": "Oslo"}'},
        {"type": "function_call_output", "call_id": "c1", "output": "Yes."},
        {"role": "user", "content": "And now?"},
    ],
}
HELLO = {"messages": [{"role": "user", "content": "hello"}], "max_tokens": 12, "temperature": 0}


class Protocols(ServerTest):
    def start_with_template(self):
        (template := self.folder / "template").write_text(TEMPLATE)
        self.start("--chat-template-file", template)

    def named_events(self, route, body):
        text = self.send(route, body | {"stream": True}).getresponse().read().decode()
        events = [(name, json.loads(data)) for name, data in re.findall(r"event: (.*)\ndata: (.*)\n\n", text)]
        self.assertEqual([name for name, _ in events], [event["type"] for _, event in events])
        return [event for _, event in events]

    def check_order(self, events, *names):
        """Deltas may repeat."""
        types = [event["type"] for event in events]
        self.assertEqual([name for name, after in zip(types, [*types[1:], ""], strict=True) if name != after], [*names])

    def test_a_conversation_is_the_same_prompt_in_each_protocol(self):
        self.start_with_template()
        prompt = self.ask("/apply-template", AS_CHAT)["prompt"]
        for part in ("Tells it.", "[system \nBe brief.", "[assistant hm\nWait.", '{"city": "Oslo"}', "Yes. c1"):
            self.assertIn(part, prompt)
        size = self.ask(CHAT, AS_CHAT | {"max_tokens": 1})["usage"]["prompt_tokens"]
        self.assertEqual(len(self.ask("/tokenize", {"content": prompt})["tokens"]), size)
        self.assertEqual(self.ask(f"{MESSAGES}/count_tokens", AS_MESSAGES), {"input_tokens": size})
        usage = self.ask(MESSAGES, AS_MESSAGES | {"max_tokens": 1})["usage"]
        self.assertEqual((usage["input_tokens"], usage["cache_read_input_tokens"]), (1, size - 1))
        usage = self.ask(RESPONSES, AS_RESPONSES | {"max_output_tokens": 1})["usage"]
        self.assertEqual((usage["input_tokens"], usage["input_tokens_details"]["cached_tokens"]), (size, size - 1))
        thinking = self.ask(f"{MESSAGES}/count_tokens", AS_MESSAGES | {"thinking": {"type": "disabled"}})
        self.assertGreater(thinking["input_tokens"], size)

    def test_a_message_has_blocks_whole_and_streamed(self):
        self.start_with_template()
        message = self.ask(MESSAGES, AS_MESSAGES | SAYING)
        thinking, text, call = message["content"]
        self.assertEqual((thinking["thinking"], text["text"]), ("hm", "One moment."))
        self.assertEqual(
            (call["name"], call["input"], message["stop_reason"]), ("weather", {"city": "Oslo"}, "tool_use")
        )

        events = self.named_events(MESSAGES, AS_MESSAGES | SAYING)
        block = [f"content_block_{what}" for what in ("start", "delta", "stop")]
        self.check_order(events, "message_start", *block * 3, "message_delta", "message_stop")
        deltas = [(event["index"], event["delta"]) for event in events if event["type"] == block[1]]
        joined = [
            "".join(d[key] for at, d in deltas if at == i) for i, key in enumerate(["thinking", "text", "partial_json"])
        ]
        self.assertEqual(joined, ["hm", "One moment.", '{"city": "Oslo"}'])
        self.assertEqual(events[-2]["delta"]["stop_reason"], "tool_use")

    def test_long_arguments_are_streamed_in_each_protocol(self):
        self.start()
        schema = {"properties": {"body": {"type": "string", "pattern": "^a{3000}$"}}, "required": ["body"]}
        tool, asked = {"name": "save"}, {"messages": HELLO["messages"], "max_tokens": 4000}
        chat = asked | {"tools": [{"function": tool | {"parameters": schema}}], "tool_choice": "required"}

        def chat_calls(body):
            text = self.send(CHAT, body | {"stream": True}).getresponse().read().decode()
            choices = [json.loads(data)["choices"][0] for data in re.findall(r"data: (\{.*)", text)]
            return [call for c in choices for call in c["delta"].get("tool_calls", [])], choices[-1]["finish_reason"]

        calls, reason = chat_calls(chat)
        self.assertEqual(([call["index"] for call in calls], reason), ([0] * len(calls), "tool_calls"))
        self.assertEqual([call["function"].get("name") for call in calls], ["save"] + [None] * (len(calls) - 1))
        message = self.named_events(
            MESSAGES, asked | {"tools": [tool | {"input_schema": schema}], "tool_choice": {"type": "any"}}
        )
        functions = [tool | {"type": "function", "parameters": schema}]
        response = self.named_events(RESPONSES, {"input": "hello", "tools": functions, "tool_choice": "required"})
        for pieces in (
            [call["function"]["arguments"] for call in calls],
            [event["delta"]["partial_json"] for event in message if event["type"] == "content_block_delta"],
            [event["delta"] for event in response if event["type"].endswith("arguments.delta")],
        ):
            self.assertGreater(len(pieces), 1)
            self.assertEqual(json.loads("".join(pieces)), {"body": "a" * 3000})
        calls, reason = chat_calls(chat | {"max_tokens": 2000})
        self.assertEqual(reason, "length")
        self.assertRaises(ValueError, json.loads, "".join(call["function"]["arguments"] for call in calls))

    def test_one_odd_tool_fails_a_request_only_if_it_is_strict(self):
        self.start()
        odd = {
            "name": "odd",
            "parameters": {"properties": {"a": {"enum": [1], "$dynamicRef": "#x"}}, "required": ["b"]},
        }
        odd["parameters"]["properties"]["b"] = {"const": 2}
        body = HELLO | {"max_tokens": 300, "tools": [{"function": FUNCTION}, {"function": odd}]}
        self.ask(CHAT, body | {"tool_choice": "required", "max_tokens": 1})
        answer = self.ask(CHAT, body | {"tool_choice": {"function": {"name": "weather"}}})
        call = answer["choices"][0]["message"]["tool_calls"][0]["function"]
        self.assertEqual(json.loads(call["arguments"]), {"city": "Oslo"})
        body["tools"][1]["function"] = odd | {"strict": True}
        self.assertIn("'$dynamicRef' at #/properties/a", self.ask(CHAT, body, 400)["message"])

    def test_a_budget_ends_the_reasoning(self):
        (template := self.folder / "template").write_text("{{ messages[0].content }}<think>")
        self.start("--chat-template-file", template)
        body = HELLO | {
            "max_tokens": 99,
            "grammar": 'root ::= "yes"',
            "thinking": {"type": "enabled", "budget_tokens": 5},
        }
        message = self.ask(MESSAGES, body)
        self.assertEqual((message["content"][-1]["text"], message["stop_reason"]), ("yes", "end_turn"))
        usage = self.ask(RESPONSES, {"input": "hello", "max_output_tokens": 4, "grammar": 'root ::= "yes"'})["usage"]
        self.assertEqual(usage["output_tokens_details"], {"reasoning_tokens": 4})

    def test_a_tool_loop_and_other_clients_reuse_a_long_system_prompt(self):
        system = {"role": "system", "content": " ".join(map(str, range(1500)))}
        for name in ("qwen3", "qwen3next"):
            self.start(model=DATA / f"models/{name}.gguf", context=16000)

            def ask(messages, **more):
                answer = self.ask(CHAT, HELLO | {"messages": messages, "tools": AS_CHAT["tools"]} | more)
                usage = answer["usage"]
                return (
                    answer["choices"][0]["message"],
                    usage["prompt_tokens"],
                    usage["prompt_tokens_details"]["cached_tokens"],
                )

            history, before = [system, {"role": "user", "content": "Rain?"}], 0
            for turn in range(20):
                message, size, cached = ask(history, tool_choice="required", max_tokens=300)
                self.assertGreater(size, 6000)
                self.assertGreaterEqual(cached, before)
                history += [
                    message,
                    {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": str(turn)},
                ]
                before = size

            def as_client(number, salt):
                _, size, cached = ask([system, {"role": "user", "content": f"{number}?"}], cache_salt=salt)
                return size - cached

            self.assertLess(as_client(0, None), 50)
            with ThreadPoolExecutor(8) as clients:
                *others, first = sorted(clients.map(as_client, range(8), ["team"] * 8))
            self.assertTrue(first > 6000 and max(others) < 50, (first, others))

    def test_mutated_requests_get_an_answer_or_a_refusal(self):
        self.start_with_template()
        if not SANITIZED:
            resource.prlimit(self.process.pid, resource.RLIMIT_DATA, (2 << 30, 2 << 30))
        odd = [
            None,
            True,
            -1,
            2**64,
            1e308,
            "",
            "x" * 9999,
            "text",
            [],
            [[]],
            [None],
            {},
            {"type": "text"},
            {"type": 1},
        ]
        chance = random.Random(os.environ.get("TFX_TEST_SEED", "0"))

        def places(value):
            for key in range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ():
                yield value, key
                yield from places(value[key])

        extras = {"tool_choice": "auto", "stream": False, "metadata": {}, "thinking": {"type": "enabled"}}
        extras |= {
            "text": {"format": {"type": "json_schema", "schema": CITY}},
            "reasoning": {},
            "content": "a",
            "tokens": [1],
        }
        requests = [(CHAT, AS_CHAT), (MESSAGES, AS_MESSAGES), (RESPONSES, AS_RESPONSES), ("/apply-template", AS_CHAT)]
        for route, seed in (requests + [("/tokenize", {}), ("/detokenize", {})]) * 100:
            body = json.loads(json.dumps(seed | dict(chance.sample(sorted(extras.items()), 3))))
            for _ in range(chance.randint(1, 3)):
                (owner, key), (donor, given) = chance.choices(list(places(body)), k=2)
                owner[key] = json.loads(json.dumps(chance.choice([donor[given], *odd])))
            connection = self.send(route, body | {"max_tokens": 2, "max_output_tokens": 2})
            response = connection.getresponse()
            self.assertIn(response.status, (200, 400), (route, body, response.read()))
            connection.close()

    def test_the_options_of_a_message(self):
        self.start()
        stopped = self.ask(MESSAGES, HELLO | {"grammar": 'root ::= "a;b,c"', "stop_sequences": [",", ";"]})
        self.assertEqual(
            (stopped["content"][0]["text"], stopped["stop_reason"], stopped["stop_sequence"]),
            ("a", "stop_sequence", ";"),
        )
        self.assertEqual(self.ask(MESSAGES, HELLO)["stop_reason"], "max_tokens")
        forced = self.ask(MESSAGES, AS_MESSAGES | {"tool_choice": {"type": "any"}})["content"]
        self.assertEqual([block["input"] for block in forced], [{"city": "Oslo"}])
        bound = self.ask(
            MESSAGES, AS_MESSAGES | {"tools": [], "output_config": {"format": {"type": "json_schema", "schema": CITY}}}
        )
        self.assertEqual(json.loads(bound["content"][0]["text"]), {"city": "Oslo"})

        begun = HELLO | {"messages": [*HELLO["messages"], {"role": "assistant", "content": "one, "}]}
        prompt = self.ask("/apply-template", HELLO)["prompt"] + "one, "
        self.assertEqual(self.ask("/apply-template", begun | {"continue_final_message": True}), {"prompt": prompt})
        continued = self.ask("/v1/completions", HELLO | {"prompt": prompt})["choices"][0]["text"]
        self.assertEqual(self.ask(MESSAGES, begun)["content"][0]["text"], continued)

    def test_a_response_has_items_whole_and_streamed(self):
        self.start_with_template()
        events = self.named_events(RESPONSES, AS_RESPONSES | SAYING)
        for response in (self.ask(RESPONSES, AS_RESPONSES | SAYING), events[-1]["response"]):
            reasoning, message, call = response["output"]
            self.assertEqual([item["content"][0]["text"] for item in (reasoning, message)], ["hm", "One moment."])
            self.assertEqual(
                (call["name"], call["arguments"], response["status"]), ("weather", '{"city": "Oslo"}', "completed")
            )

        def item(subject, part):
            inside = [f"{subject}.delta", f"{subject}.done"]
            return [
                "output_item.added",
                *(["content_part.added", *inside, "content_part.done"] if part else inside),
                "output_item.done",
            ]

        items = item("reasoning_text", True) + item("output_text", True) + item("function_call_arguments", False)
        self.check_order(events, *(f"response.{name}" for name in ["created", "in_progress", *items, "completed"]))
        self.assertEqual([event["sequence_number"] for event in events], [*range(len(events))])
        self.assertEqual(
            "".join(event["delta"] for event in events if "delta" in event), 'hmOne moment.{"city": "Oslo"}'
        )

    def test_the_options_of_a_response(self):
        self.start()
        cut = self.ask(RESPONSES, {"input": "hello", "max_output_tokens": 12, "temperature": 0})
        self.assertEqual((cut["status"], cut["incomplete_details"]), ("incomplete", {"reason": "max_output_tokens"}))
        self.assertEqual(
            cut["output"][0]["content"][0]["text"], self.ask(CHAT, HELLO)["choices"][0]["message"]["content"]
        )
        bound = self.ask(
            RESPONSES, {"input": "a", "text": {"format": {"type": "json_schema", "name": "a", "schema": CITY}}}
        )
        self.assertEqual(json.loads(bound["output"][0]["content"][0]["text"]), {"city": "Oslo"})
        named = {"type": "function", "name": "weather"}
        for choice in ("required", named, {"type": "allowed_tools", "mode": "required", "tools": [named]}):
            (call,) = self.ask(RESPONSES, AS_RESPONSES | {"tool_choice": choice})["output"]
            self.assertEqual(json.loads(call["arguments"]), {"city": "Oslo"})

    def test_an_image_is_the_same_in_each_protocol(self):
        self.start(model=DATA / "towers/smolvlm", context=None)
        data = base64.b64encode((DATA / "vision/files/rgb.png").read_bytes()).decode()
        url = f"data:image/png;base64,{data}"

        def showing(part):
            return [{"role": "user", "content": [part]}]

        chat = self.ask(CHAT, HELLO | {"messages": showing({"type": "image_url", "image_url": {"url": url}})})
        message = self.ask(
            MESSAGES, HELLO | {"messages": showing({"type": "image", "source": {"type": "base64", "data": data}})}
        )
        response = self.ask(
            RESPONSES,
            {"input": showing({"type": "input_image", "image_url": url}), "max_output_tokens": 12, "temperature": 0},
        )
        texts = [message["content"][0]["text"], response["output"][0]["content"][0]["text"]]
        self.assertEqual(texts, [chat["choices"][0]["message"]["content"]] * 2)

    def test_what_would_change_the_answer_is_refused_by_name(self):
        self.start("--api-key", "secret")
        key = {"x-api-key": "secret"}
        for name, changes in {
            "previous_response_id": {"previous_response_id": "resp_1"},
            "tools[0].type": {"tools": [{"type": "web_search"}]},
            "truncation": {"truncation": "auto"},
            "input[0].type": {"input": [{"type": "item_reference", "id": "a"}]},
            "input": {"input": None},
        }.items():
            self.assertEqual(self.ask(RESPONSES, {"input": "a"} | changes, 400, **key)["param"], name)

        remote = [
            {"role": "user", "content": [{"type": "image", "source": {"type": "url", "url": "https://a.invalid"}}]}
        ]
        for words, changes, headers, kind in [
            ("'mcp_servers'", {"mcp_servers": [{}]}, key, "invalid_request_error"),
            ("'tools[0].type'", {"tools": [{"type": "bash_20250124", "name": "bash"}]}, key, "invalid_request_error"),
            ("'messages[0].content[0].source.type'", {"messages": remote}, key, "invalid_request_error"),
            ("API key", {}, {"x-api-key": "secre"}, "authentication_error"),
        ]:
            answer = json.loads(self.send(MESSAGES, HELLO | changes, **headers).getresponse().read())
            self.assertEqual((answer["type"], answer["error"]["type"]), ("error", kind))
            self.assertIn(words, answer["error"]["message"])
        self.ask("/metrics", status=401)
        self.assertIn(b"<title>tfx</title>", self.send("/").getresponse().read())

    def test_minus_one_and_empty_fields_mean_none(self):
        self.start()
        long = HELLO | {"grammar": 'root ::= "a"{40}', "max_tokens": -1, "top_k": -1, "stop": [""]}
        self.assertEqual(self.ask(CHAT, long)["choices"][0]["message"]["content"], "a" * 40)
        self.assertEqual(self.ask(CHAT, HELLO | {"grammar": ""})["choices"], self.ask(CHAT, HELLO)["choices"])
        wild = HELLO | {"seed": -1, "temperature": 2, "top_k": 0, "top_p": 1, "min_p": 0}
        self.assertGreater(len({self.ask(CHAT, wild)["choices"][0]["message"]["content"] for _ in range(5)}), 1)

    def test_an_echo_scores_the_prompt_as_transformers_does(self):
        self.start("-b", 7)
        tokens = [*map(int, QWEN.with_suffix(".tokens").read_text().split())]
        logits = rows(QWEN.with_suffix(".logits"))
        wanted = [
            row[token] - math.log(sum(map(math.exp, row))) for row, token in zip(logits, tokens[1:], strict=False)
        ]
        for more in (0, 1):
            request = {"prompt": [tokens], "echo": True, "logprobs": 1, "max_tokens": more, "temperature": 0}
            first, *others = self.ask("/v1/completions", request)["choices"][0]["logprobs"]["token_logprobs"]
            self.assertEqual((first, len(others)), (None, len(wanted) + more))
            for logprob, expected in zip(others, wanted, strict=False):
                self.assertAlmostEqual(logprob, expected, delta=0.05)

    def test_tokens_and_their_text(self):
        self.start()
        text = "the é<|im_end|>"
        plain = [*map(int, self.output("tokenize", "-m", QWEN, "-p", text).split())]
        self.assertEqual(self.ask("/tokenize", {"content": text, "parse_special": False}), {"tokens": plain})
        listed = self.ask("/tokenize", {"content": text, "with_pieces": True})["tokens"]
        self.assertEqual([one["piece"] for one in listed[-3:]], [[0xC3], [0xA9], "<|im_end|>"])
        self.assertEqual(self.ask("/detokenize", {"tokens": [one["id"] for one in listed]}), {"content": text})
        self.assertEqual(self.ask("/tokenize", {"content": "a" * (2**20 + 1)}, 400)["param"], "content")
        self.assertEqual(self.ask("/detokenize", {"tokens": [999]}, 400)["param"], "tokens[0]")

    def test_metrics_count_tokens_and_responses(self):
        self.start()
        size = [self.ask(CHAT, HELLO)["usage"]["prompt_tokens"] for _ in range(2)][0]
        self.ask(CHAT, {}, 400)
        lines = self.send("/metrics").getresponse().read().decode().splitlines()
        values = {name[4:]: float(value) for name, value in (line.split() for line in lines if line[0] != "#")}
        wanted = {"prompt_tokens_total": 2 * size, "cached_tokens_total": size - 1, "generated_tokens_total": 24}
        wanted |= {'responses_total{status="400"}': 1, 'first_token_seconds_bucket{le="+Inf"}': 2, "open_requests": 0}
        self.assertEqual({name: values[name] for name in wanted}, wanted)

    def test_a_stream_that_waits_is_kept_alive(self):
        self.start("-np", 1)
        endless = {
            "prompt": "x",
            "max_tokens": 10**6,
            "grammar": "root ::= run{1000}\nrun ::= [a-z]{1000}",
            "stream": True,
        }
        busy = self.send("/v1/completions", endless | {"stream": False})
        while b"tfx_open_requests 1" not in self.send("/metrics").getresponse().read():
            pass
        self.assertEqual(self.send("/v1/completions", endless).getresponse().readline(), b":\n")
        busy.close()


if __name__ == "__main__":
    unittest.main()
