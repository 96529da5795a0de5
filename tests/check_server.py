#!/usr/bin/env python3
"""Checks `tfx serve` on a real chat model, through OpenAI's own client.

    check_server.py build/release/bin/tfx hf:HuggingFaceTB/SmolLM2-135M-Instruct [more flags of tfx serve]

Needs `pip install openai jsonschema`.
"""

import json
import random
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jsonschema
import openai

PERSON = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 30},
        "age": {"type": "integer", "minimum": 0, "maximum": 150},
    },
    "required": ["name", "age"],
    "additionalProperties": False,
}
CITY = {"type": "object", "properties": {"city": {"type": "string", "maxLength": 30}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "weather", "description": "Gives the weather.", "parameters": CITY}}]
TOPICS = ["rivers", "stars", "bread", "trains", "owls", "chess", "rain", "glass"]


def ask(client, text, more=(), **options):
    messages = [{"role": "user", "content": text}, *more]
    return client.chat.completions.create(model="any", messages=messages, **({"temperature": 0} | options))


def check_features(client):
    question = "What is the capital of France?"
    text = ask(client, question, max_tokens=30).choices[0].message.content
    assert "Paris" in text, text
    assert "".join(c.choices[0].delta.content or "" for c in ask(client, question, max_tokens=30, stream=True)) == text

    bound = {"type": "json_schema", "json_schema": {"name": "person", "schema": PERSON}}
    person = json.loads(ask(client, "As JSON: Ada is 36.", response_format=bound).choices[0].message.content)
    jsonschema.validate(person, PERSON)

    question = "What is the weather in Oslo?"
    message = ask(client, question, tools=TOOLS, max_tokens=80).choices[0].message
    unforced = bool(message.tool_calls)
    if not unforced:
        message = ask(client, question, tools=TOOLS, tool_choice="required").choices[0].message
    call = message.tool_calls[0]
    jsonschema.validate(json.loads(call.function.arguments), CITY)
    result = {"role": "tool", "tool_call_id": call.id, "content": "It is 18 degrees in Oslo."}
    answer = ask(client, question, [message, result], tools=TOOLS, max_tokens=60).choices[0].message.content
    assert answer

    (embedding,) = client.embeddings.create(model="any", input="a cat").data
    assert abs(sum(value**2 for value in embedding.embedding) - 1) < 1e-4
    print(text, person, f"{call.function}, {'unforced' if unforced else 'forced'}", answer, sep="\n")


def check_batching(client):
    def greedy(topic):
        return ask(client, f"Tell me about {topic}.", max_tokens=48).choices[0].message.content

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(greedy, TOPICS)) == [greedy(topic) for topic in TOPICS]
    print("eight concurrent greedy answers equal the lone ones")


def check_load(client, process):
    def resident_mb():
        return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1024

    def request(index):
        question = f"Tell me about {random.Random(index).choice(TOPICS)}, part {index}."
        if index % 2:
            assert ask(client, question, max_tokens=8).choices[0].finish_reason
        else:
            with ask(client, question, max_tokens=8 if index % 4 else 200, stream=True) as stream:
                chunks = [chunk for chunk, _ in zip(stream, range(99 if index % 4 else 3), strict=False)]
            assert index % 4 == 0 or chunks[-1].choices[0].finish_reason
        return resident_mb()

    with ThreadPoolExecutor(16) as pool:
        memory = list(pool.map(request, range(500)))
    early, late = max(memory[:150]), max(memory[350:])
    print(f"500 requests from 16 clients, 125 of them cut off; resident memory {early:.0f} MB, then {late:.0f} MB")
    assert late < 1.02 * early


if __name__ == "__main__":
    command = [sys.argv[1], "serve", "--port", "0", "--api-key", "key", "-m", *sys.argv[2:]]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            address = next(line for line in server.stderr if line.startswith("listening")).split()[-1]
            openai_client = openai.OpenAI(base_url=f"{address}/v1", api_key="key", max_retries=0)
            check_features(openai_client)
            check_batching(openai_client)
            check_load(openai_client, server)
        finally:
            server.terminate()
    sys.exit(server.returncode)
