"""Headless Chromium, driven by the DevTools protocol over a pair of pipes."""

import json
import os
import subprocess


class Browser:
    def __init__(self, program, folder, width=1280, height=900):
        their_input, commands = os.pipe()
        replies, their_output = os.pipe()
        flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage"]
        flags += ["--no-first-run", "--disable-background-networking", "--no-proxy-server"]
        flags += ["--host-resolver-rules=MAP * ~NOTFOUND", "--remote-debugging-pipe"]
        # Chromium takes the pipes as descriptors 3 and 4.
        self.process = subprocess.Popen(
            [
                "sh",
                "-c",
                'exec "$@" 3<&0 4>&1 >&2',
                "sh",
                program,
                *flags,
                f"--user-data-dir={folder}/profile",
            ],
            stdin=their_input,
            stdout=their_output,
            stderr=subprocess.DEVNULL,
            env={**os.environ, "HOME": str(folder)},
        )
        os.close(their_input)
        os.close(their_output)
        self.commands, self.replies = commands, replies
        self.unread, self.events, self.count, self.session = b"", [], 0, {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ["Page", "Runtime", "Log", "Network"]:
            self.call(f"{domain}.enable")
        self.resize(width, height)

    def close(self):
        os.close(self.commands)
        self.process.wait(60)

    def receive(self):
        while b"\0" not in self.unread:
            chunk = os.read(self.replies, 1 << 20)
            assert chunk, "Chromium has gone"
            self.unread += chunk
        text, self.unread = self.unread.split(b"\0", 1)
        message = json.loads(text)
        if "method" in message:
            self.events.append(message)
        return message

    def call(self, method, **params):
        self.count += 1
        command = {"id": self.count, "method": method, "params": params, **self.session}
        os.write(self.commands, json.dumps(command).encode() + b"\0")
        while (message := self.receive()).get("id") != self.count:
            pass
        assert "error" not in message, message
        return message["result"]

    def seen(self, *methods):
        return [event["params"] for event in self.events if event["method"] in methods]

    def resize(self, width, height):
        self.call(
            "Emulation.setDeviceMetricsOverride",
            width=width,
            height=height,
            deviceScaleFactor=1,
            mobile=False,
        )

    def open(self, path):
        self.events.clear()
        self.call("Page.navigate", url=path.as_uri())
        while not self.seen("Page.loadEventFired"):
            self.receive()

    def evaluate(self, expression):
        """Gives the expression's value after the next frame has been drawn."""
        frame = "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"
        result = self.call(
            "Runtime.evaluate",
            expression=f"{frame}.then(() => {expression})",
            awaitPromise=True,
            returnByValue=True,
        )
        assert "exceptionDetails" not in result, result
        return result["result"].get("value")

    def corner(self, selector):
        """Scrolls to the element, and gives its place in the window."""
        element = f"document.querySelector({json.dumps(selector)})"
        self.evaluate(f"{element}.scrollIntoView({{block: 'nearest'}})")
        box = self.evaluate(f"{element}.getBoundingClientRect().toJSON()")
        return box["x"], box["y"]

    def mouse(self, kind, x, y, **more):
        self.call("Input.dispatchMouseEvent", type=kind, x=x, y=y, **more)

    def click(self, selector):
        x, y = self.corner(selector)
        for kind in ["mousePressed", "mouseReleased"]:
            self.mouse(kind, x + 4, y + 4, button="left", clickCount=1)
