#!/usr/bin/env python3
"""Drives the server's page in headless Chromium, on a tiny model, and leaves screenshots in a folder.

    check_page.py build/release/bin/tfx CHROMIUM FOLDER

Needs `pip install playwright`.
"""

import json
import re
import subprocess
import sys
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

DATA = Path(__file__).parent / "data"
HOSTILE = "<img src=x onerror=\"document.title='run'\"><script>document.title='run'</script>"
ANSWER = f"""<think>They want a list, and some code.</think>## Sorting

Use **sorted** for a *new* list, or `list.sort()` in place. See [the guide](https://docs.python.org/3/howto/sorting.html).

1. Choose a key
   - by length
   - by name
2. Call it:

```python
names = sorted(people, key=lambda person: (person.last_name, person.first_name))  # <b>stable</b>
```

| Function | Returns |
|---|---|
| `sorted` | A new list |

> {HOSTILE} [a](javascript:alert(1)) ![b](https://a.invalid/b.png)"""


def check(page, address, folder):
    grammar, requests = f"root ::= {json.dumps(ANSWER)}", []

    def with_grammar(route):
        requests.append(route.request.post_data_json)
        route.continue_(post_data=json.dumps(requests[-1] | {"grammar": grammar}))

    def say(text):
        page.get_by_label("Message", exact=True).fill(text)
        page.keyboard.press("Enter")

    def choose(**settings):
        page.click("#open-settings")
        for name, value in settings.items():
            page.fill(f"[name={name}]", value)
        page.screenshot(path=folder / "settings.png")
        page.get_by_text("Done").click()

    page.route("**/v1/chat/completions", with_grammar)
    page.on("pageerror", lambda error: sys.exit(str(error)))
    page.goto(address)
    say(f"How do I sort? {HOSTILE}")
    expect(page.locator(".error")).to_contain_text("API key")
    expect(page.locator("#text")).to_have_value(f"How do I sort? {HOSTILE}")
    choose(key="secret", system="Be brief.", temperature="0.5")
    page.click("#clear")
    page.set_input_files("#files", DATA / "vision/files/rgb.png")
    expect(page.locator("#images img")).to_have_count(1)
    page.click("#send")
    expect(page.locator(".status")).to_contain_text("tokens/s")
    assert [message["role"] for message in requests[-1]["messages"]] == ["system", "user"]
    assert requests[-1]["temperature"] == 0.5
    for selector, count in {
        "h2": 1,
        "ol > li": 2,
        "ol ul > li": 2,
        "pre": 1,
        "td": 2,
        "a": 2,
        "img, script, b": 0,
    }.items():
        expect(page.locator(".assistant").locator(selector)).to_have_count(count)
    expect(page.locator("blockquote")).to_contain_text(HOSTILE)
    expect(page.locator(".user")).to_contain_text(HOSTILE)
    expect(page.get_by_text("They want")).to_be_hidden()
    expect(page).to_have_title("smolvlm")
    page.screenshot(path=folder / "wide.png")

    page.get_by_text("Reasoning").click()
    page.set_viewport_size({"width": 360, "height": 900})
    page.emulate_media(color_scheme="dark")
    assert page.evaluate("() => [document.body, log].every(box => box.scrollWidth <= box.clientWidth)")
    page.screenshot(path=folder / "phone.png")

    grammar = "root ::= run{1000}\nrun ::= [a-z]{1000}"
    page.get_by_text("Regenerate").click()
    expect(page.locator(".text")).to_have_text(re.compile("^[a-z]+$"))
    page.click("#stop")
    expect(page.locator(".status")).to_contain_text("Stopped")
    assert requests[-1] == requests[-2]


def main(program, chromium, folder):
    command = [program, "serve", "-m", DATA / "towers/smolvlm", "-c", "200000", "--port", "0", "--api-key", "secret"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server, sync_playwright() as playwright:
        try:
            address = next(line for line in server.stderr if line.startswith("listening")).split()[-1]
            browser = playwright.chromium.launch(executable_path=chromium)
            check(browser.new_page(viewport={"width": 1100, "height": 850}), address, Path(folder))
        finally:
            server.kill()
    print("The page works.")


if __name__ == "__main__":
    main(*sys.argv[1:])
