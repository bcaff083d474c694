"""usage: openai_client.py URL

Asks a llama-server for parallel replies, cancels a long one, asks again, and prints the replies.
"""

import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.request import urlopen

from openai import OpenAI

QUESTIONS = [f"Who lit lamp {number}?" + " And why?" * number for number in range(6)]
ENDLESS_TOKENS = 8000


def ask(client: OpenAI, question: str, tokens: int) -> Any:
    return client.chat.completions.create(
        model="model",
        messages=[{"role": "user", "content": question}],
        max_tokens=tokens,
        temperature=0,
        stream=True,
        extra_body={"ignore_eos": True, "cache_prompt": False},
    )


def answer(client: OpenAI, question: str) -> str:
    choices = [
        choice for chunk in ask(client, question, 16) for choice in chunk.choices
    ]
    assert choices[-1].finish_reason == "length", choices[-1]
    return "".join(choice.delta.content or "" for choice in choices)


def slots(url: str) -> Any:
    with urlopen(f"{url}/slots") as reply:
        return json.load(reply)


def cancel(client: OpenAI, url: str) -> None:
    with ask(client, "Go on for ever.", ENDLESS_TOKENS) as stream:
        next(chunk for chunk in stream if chunk.choices[0].delta.content)
        assert any(slot["is_processing"] for slot in slots(url))
    for _ in range(600):
        if not any(slot["is_processing"] for slot in slots(url)):
            return
        time.sleep(0.05)
    sys.exit("the cancelled request is still running")


def main(url: str) -> None:
    os.environ["no_proxy"] = "127.0.0.1"
    client = OpenAI(base_url=f"{url}/v1", api_key="unused", max_retries=0, timeout=120)
    with ThreadPoolExecutor(len(QUESTIONS)) as pool:
        parallel = list(pool.map(lambda question: answer(client, question), QUESTIONS))
    cancel(client, url)
    assert answer(client, QUESTIONS[0]) == parallel[0]
    print(json.dumps({"parallel": parallel}))


if __name__ == "__main__":
    main(sys.argv[1])
