"""`tfx chat`: its commands, and its editor on a terminal. Also the shells' completions."""

import fcntl
import json
import os
import pty
import select
import struct
import subprocess
import termios
import unittest

from commands import BIN, DATA, QWEN, CommandTest

CHAT = ("chat", "-m", QWEN, "-n", 8, "--temp", 0, "-t", 1)


class Chat(CommandTest):
    def saved(self, name="chat.json"):
        messages = json.loads((self.folder / name).read_text())["messages"]
        return [(m["role"], m["content"]) for m in messages if m["role"] != "assistant"]

    def talk(self, *lines, flags=()):
        return self.output(*CHAT, *flags, input="".join(f"{line}\n" for line in lines), cwd=self.folder)

    def test_a_saved_chat_goes_on_as_it_would_have(self):
        whole = self.talk("/system Be brief.", "één", "/save my chat.json", "two")
        self.assertEqual(self.saved("my chat.json"), [("system", "Be brief."), ("user", "één")])
        self.assertEqual(
            self.talk("één", flags=("--system", "Be brief.")) + self.talk("/load my chat.json", "two"), whole
        )

    def test_undo_system_and_clear(self):
        self.talk("/undo", "one", "two", "/undo", "/system A", "/system B", "/etc is no command", "/save chat.json")
        self.assertEqual(self.saved(), [("system", "B"), ("user", "one"), ("user", "/etc is no command")])
        self.talk("/load chat.json", "/clear", "/save chat.json")
        self.assertEqual(self.saved(), [("system", "B")])

    def test_images_are_saved_by_their_files(self):
        chat = ("chat", "-m", DATA / "towers/smolvlm", "-n", 4, "--temp", 0)
        image = DATA / "vision/files/rgb.png"
        first = self.output(*chat, input=f"/image {image}\none\n/save c\n", cwd=self.folder)
        whole = self.output(*chat, input=f"/image {image}\none\ntwo\n")
        self.assertEqual(first + self.output(*chat, input="/load c\ntwo\n", cwd=self.folder), whole)

    def test_other_files_are_neither_replaced_nor_loaded(self):
        (notes := self.folder / "notes").write_text('{"messages": 7}')
        self.check_fails(1, "not replaced", *CHAT, input=f"/save {notes}\n")
        self.check_fails(1, "no saved conversation", *CHAT, input=f"/load {notes}\n")
        self.check_fails(1, "needs a file", *CHAT, input="/save\n")
        self.assertEqual(notes.read_text(), '{"messages": 7}')

    def test_a_terminal_has_editing_history_and_pastes(self):
        outer, inner = pty.openpty()
        self.addCleanup(os.close, outer)
        fcntl.ioctl(inner, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
        environment = os.environ | {"TERM": "xterm", "LC_ALL": "C", "HOME": str(self.folder)}
        streams = {"stdin": inner, "stdout": subprocess.DEVNULL, "stderr": inner}
        chat = self.enterContext(
            subprocess.Popen([BIN / "tfx", *map(str, CHAT)], cwd=self.folder, env=environment, **streams)
        )
        self.addCleanup(chat.kill)
        os.close(inner)

        def await_prompt():
            shown = b""
            while b"> " not in shown.partition(b"\033[?2004h")[2] or termios.tcgetattr(outer)[3] & termios.ICANON:
                self.assertTrue(select.select([outer], [], [], 0.05)[0] or chat.poll() is None, shown)
                shown += os.read(outer, 4096) if select.select([outer], [], [], 0)[0] else b""

        long = "word " * 60
        typed = ["wörld\x01hello \r", "\033[A!\r", f"\033[200~a\r\tb\r{long}\033[201~?\r", "c\rd\r", "/load none\r"]
        for keys in [*typed, "/save chat.json\r", "\x04"]:
            await_prompt()
            os.write(outer, keys.encode())
        self.assertEqual(chat.wait(60), 0)
        wanted = ["hello wörld", "hello wörld!", f"a\n\tb\n{long}?", "c\nd"]
        self.assertEqual(self.saved(), [("user", text) for text in wanted])


class Completions(CommandTest):
    def offered(self, line):
        (self.folder / "models--own--model").mkdir(exist_ok=True)
        script = self.output("completions", "bash") + 'COMP_LINE=$1 COMP_POINT=${#1} _tfx; echo "${COMPREPLY[@]}"'
        environment = os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}", "TFX_CACHE": str(self.folder)}
        return subprocess.check_output(["bash", "-c", script, "", line], text=True, env=environment).split()

    def test_bash_completes_commands_flags_values_and_downloads(self):
        self.assertEqual(self.offered("tfx to"), ["tokenize"])
        self.assertEqual(self.offered("tfx run -m x --json"), ["--json-schema", "--json-schema-file"])
        self.assertEqual(self.offered("tfx chat --cache-type "), ["f16", "q8_0"])
        self.assertEqual(self.offered("tfx run -m hf:o"), ["own/model"])
        self.assertEqual(self.offered("tfx run -m "), [])
        self.check_fails(2, "bash, zsh or fish", "completions", "csh")


if __name__ == "__main__":
    unittest.main()
