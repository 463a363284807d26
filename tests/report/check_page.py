"""Uses the report of 100,000 spans in Chromium, as a person would."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from browser import Browser

HOSTILE = '</script><img src=x onerror="window.broken=1">\n\\"\\xff'


def check_contents(browser):
    assert (
        browser.evaluate("timeline.rows.reduce((sum, row) => sum + (row.lane?.count ?? 0), 0)")
        > 100_000
    )
    assert browser.evaluate("document.querySelector('h1, h2').textContent == report.verdict")
    assert "cpu #2 was idle" in browser.evaluate("byId('findings').textContent")
    assert browser.evaluate("document.querySelectorAll('#charts path.area').length") == 4
    assert (
        browser.evaluate("document.querySelectorAll('#charts circle, #charts .roof').length") == 2
    )
    assert browser.evaluate("[document.images.length, window.broken ?? 0]") == [0, 0]


def check_runs(browser):
    def rows(table):
        cells = "[...row.cells].map((cell) => cell.textContent)"
        return browser.evaluate(f"[...byId('{table}').tBodies[0].rows].map((row) => {cells})")

    assert [row[:4] for row in rows("runs-by-name")] == [
        [HOSTILE, "cpu", "1", "1"],
        ["in time", "cpu", "1", "0"],
    ]
    assert [row[0] for row in rows("runs-by-stream")] == [HOSTILE, "first"]
    (miss,) = rows("misses")
    assert (miss[0], miss[-1]) == (HOSTILE, "being planned or submitted late")
    assert browser.evaluate("byId('misses').offsetHeight") > 0


def check_legend(browser):
    """Each colour has one meaning, and each span's colour is explained."""
    entries = browser.evaluate("""[...byId("legend").children].map(
      (entry) => [entry.textContent, getComputedStyle(entry.firstChild).backgroundColor])""")
    colours = dict(entries)
    assert len(set(colours.values())) == len(entries)
    assert {HOSTILE, "other types", "waiting", "critical path"} <= set(colours)
    drawn = browser.evaluate("data.labels.map(({ type }) => [type, colourOf(type)])")
    for kind, code in drawn:
        red, green, blue = bytes.fromhex(code[1:])
        assert colours.get(kind, colours["other types"]) == f"rgb({red}, {green}, {blue})"


def check_timeline(browser):
    path_pixels = """{
      const canvas = timeline.canvas;
      const bytes = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data;
      return new Uint32Array(bytes.buffer).filter((pixel) => pixel == 0xff5b18c2).length;
    }"""
    assert browser.evaluate(path_pixels) > 0, "the critical path is not marked"

    left, top = browser.corner("#timeline canvas")
    middle = "timeline.gutter + timeline.pixelsPerTime * (lane.start[0] + lane.end[0]) / 2"
    x = left + browser.evaluate(f"{{ const lane = timeline.rows[1].lane; return {middle}; }}")
    y = top + 55
    browser.mouse("mouseMoved", x, y)
    assert browser.evaluate("byId('tip').textContent").startswith(HOSTILE)

    whole = browser.evaluate("timeline.length")
    browser.mouse("mouseWheel", x, y, deltaX=0, deltaY=-100, modifiers=2)
    assert browser.evaluate("timeline.length") < whole
    browser.click("#zoom-in")
    before = browser.evaluate("timeline.from")
    browser.mouse("mousePressed", x, y, button="left", buttons=1, clickCount=1)
    browser.mouse("mouseMoved", x + 100, y, button="left", buttons=1)
    browser.mouse("mouseReleased", x + 100, y, button="left")
    assert browser.evaluate("timeline.from") < before
    browser.click("#zoom-all")
    assert browser.evaluate("timeline.length") == whole


def check_cost_of_a_frame(browser):
    """It is bounded by the pixels, and not by the spans."""
    boxes, milliseconds = browser.evaluate("""{
      const pen = timeline.canvas.getContext("2d");
      let boxes = 0;
      const fill = pen.fillRect.bind(pen);
      pen.fillRect = (...place) => { ++boxes; fill(...place); };
      const start = performance.now();
      timeline.draw();
      return [boxes, performance.now() - start];
    }""")
    print(f"A frame with every span in sight: {boxes} boxes in {milliseconds:.1f} ms")
    assert 100 < boxes < 8000


def check_table(browser):
    names = "[...byId('operators').tBodies[0].rows].map((row) => row.cells[0].textContent)"
    assert browser.evaluate(names)[0] == HOSTILE
    by_count = "#operators th:nth-child(5) button"
    browser.click(by_count)
    assert browser.evaluate(names)[0] == "host function"
    browser.click(by_count)
    assert browser.evaluate(names)[-1] == "host function"
    browser.click("#filter")
    browser.call("Input.insertText", text="SCALE")
    assert browser.evaluate(names) == ["scale"]


def check_quiet(browser):
    assert not browser.seen("Runtime.exceptionThrown", "Log.entryAdded"), browser.events
    assert len(browser.seen("Network.requestWillBeSent")) == 1, "the page needs another file"


def main():
    program = shutil.which("chromium")
    if program is None:
        print("Skipped: chromium is not installed")
        return
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        subprocess.run([sys.argv[1], folder], check=True)
        browser = Browser(program, folder)
        try:
            browser.open(Path(folder, "report.html"))
            for check in [
                check_contents,
                check_runs,
                check_legend,
                check_timeline,
                check_cost_of_a_frame,
                check_table,
                check_quiet,
            ]:
                check(browser)
            browser.open(Path(folder, "empty.html"))
            assert "No device" in browser.evaluate("byId('verdict').textContent")
            check_quiet(browser)
        finally:
            browser.close()


if __name__ == "__main__":
    main()
