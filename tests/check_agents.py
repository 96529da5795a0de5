#!/usr/bin/env python3
"""Has agent frameworks and an evaluation harness each finish a small task, with only the base URL set.

    check_agents.py build/release/bin/tfx FOLDER_OF_SmolLM2-1.7B-Instruct [more flags of tfx serve]

Needs `pip install openai-agents 'pydantic-ai-slim[openai]' 'lm-eval[api]' transformers`.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

QUESTION = "Call the weather tool for Oslo, and then tell me how warm it is there."


def weather_tool(asked):
    def weather(city: str) -> str:
        """Gives the weather in a city."""
        asked.append(city)
        return f"It is 18 degrees in {city}."

    return weather


def openai_agents(_address, _model):
    import agents

    agents.set_tracing_disabled(True)  # It would send its traces to OpenAI.
    asked = []
    settings = agents.ModelSettings(tool_choice="required")
    agent = agents.Agent(
        name="Forecaster", tools=[agents.function_tool(weather_tool(asked))], model="any", model_settings=settings
    )
    answer = agents.Runner.run_sync(agent, QUESTION).final_output
    assert asked[0] == "Oslo"
    assert "18" in answer
    return answer


def pydantic_ai_agent(_address, _model):
    import pydantic
    import pydantic_ai

    class City(pydantic.BaseModel):
        name: str = pydantic.Field(max_length=30)
        country: str = pydantic.Field(max_length=30)

    city = (
        pydantic_ai.Agent("openai-chat:any", output_type=City)
        .run_sync("Oslo is the capital of Norway. Give that city.")
        .output
    )
    assert (city.name, city.country) == ("Oslo", "Norway")
    return city


def lm_eval_harness(address, model):
    import lm_eval

    capitals = {"France": "Paris", "Japan": "Tokyo", "Italy": "Rome", "Egypt": "Cairo"}
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder) / "capitals.json"
        data.write_text(json.dumps([{"land": land, "city": city} for land, city in capitals.items()]))
        task = {"task": "capitals", "dataset_path": "json", "dataset_kwargs": {"data_files": {"test": str(data)}}}
        task |= {"test_split": "test", "output_type": "multiple_choice", "doc_to_choice": list(capitals.values())}
        task |= {"doc_to_text": "The capital of {{land}} is", "doc_to_target": "{{city}}"}
        arguments = {"base_url": f"{address}/v1/completions", "model": model}
        results = lm_eval.simple_evaluate("local-completions", arguments, tasks=[task], bootstrap_iters=0)["results"]
    assert results["capitals"]["acc,none"] == 1
    return results


def main(program, model, *flags):
    command = [program, "serve", "-m", model, "--port", "0", "--temp", "0", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            address = next(line for line in server.stderr if line.startswith("listening")).split()[-1]
            os.environ |= {"OPENAI_BASE_URL": f"{address}/v1", "OPENAI_API_KEY": "none"}
            for task in (openai_agents, pydantic_ai_agent, lm_eval_harness):
                print(f"{task.__name__}: {task(address, model)!r}")
        finally:
            server.kill()


if __name__ == "__main__":
    main(*sys.argv[1:])
