#!/usr/bin/env python3
"""Runs a streamed tool loop on a real chat model through the official clients, in each of the server's protocols.

    check_clients.py build/release/bin/tfx hf:HuggingFaceTB/SmolLM2-1.7B-Instruct [more flags of tfx serve]

Needs `pip install openai anthropic`. The first turn must call the tool, and the second must use its result.
"""

import json
import subprocess
import sys

import anthropic
import openai

CITY = {"type": "object", "properties": {"city": {"type": "string", "maxLength": 30}}, "required": ["city"]}
CITY["additionalProperties"] = False
TOOL = {"name": "weather", "description": "Gives the weather.", "strict": True}
QUESTION, RESULT = (
    {"role": "user", "content": "How warm is it in Oslo? Answer in one sentence."},
    "It is 18 degrees in Oslo.",
)


def chat_completions(address):
    client = openai.OpenAI(base_url=f"{address}/v1", api_key="none")
    common = dict(
        model="any",
        temperature=0,
        max_tokens=150,
        tools=[{"type": "function", "function": TOOL | {"parameters": CITY}}],
    )
    with client.chat.completions.stream(messages=[QUESTION], tool_choice="required", **common) as stream:
        message = stream.get_final_completion().choices[0].message
    (call,) = message.tool_calls
    history = [QUESTION, message, {"role": "tool", "tool_call_id": call.id, "content": RESULT}]
    with client.chat.completions.stream(messages=history, tool_choice="none", **common) as stream:
        return json.loads(call.function.arguments), stream.get_final_completion().choices[0].message.content


def responses(address):
    client = openai.OpenAI(base_url=f"{address}/v1", api_key="none")
    common = dict(
        model="any", temperature=0, max_output_tokens=150, tools=[TOOL | {"type": "function", "parameters": CITY}]
    )
    with client.responses.stream(input=[QUESTION], tool_choice="required", **common) as stream:
        (call,) = stream.get_final_response().output
    history = [QUESTION, call, {"type": "function_call_output", "call_id": call.call_id, "output": RESULT}]
    with client.responses.stream(input=history, tool_choice="none", **common) as stream:
        return json.loads(call.arguments), stream.get_final_response().output_text


def messages(address):
    client = anthropic.Anthropic(base_url=address, api_key="none")
    common = dict(model="any", extra_body={"temperature": 0}, max_tokens=150, tools=[TOOL | {"input_schema": CITY}])
    with client.messages.stream(messages=[QUESTION], tool_choice={"type": "any"}, **common) as stream:
        (call,) = stream.get_final_message().content
    result = {"type": "tool_result", "tool_use_id": call.id, "content": RESULT}
    history = [QUESTION, {"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
    with client.messages.stream(messages=history, tool_choice={"type": "none"}, **common) as stream:
        return call.input, stream.get_final_text()


def main(program, model, *flags):
    command = [program, "serve", "-m", model, "--port", "0", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            address = next(line for line in server.stderr if line.startswith("listening")).split()[-1]
            for loop in (chat_completions, responses, messages):
                arguments, answer = loop(address)
                print(f"{loop.__name__}: {arguments}, and then {answer!r}")
                assert "Oslo" in arguments["city"]
                assert "18" in answer
        finally:
            server.kill()


if __name__ == "__main__":
    main(*sys.argv[1:])
