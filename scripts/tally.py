"""Prints the verdicts of a check, a line each, and counts them."""


class Tally:
    def __init__(self, text_width: int) -> None:
        self._text_width = text_width
        self._verdicts: list[bool] = []

    def report(self, name: str, text: str, passed: bool) -> None:
        self._verdicts.append(passed)
        print(f"{name:34} {text:{self._text_width}} {'ok' if passed else 'FAILED'}", flush=True)

    def finish(self) -> int:
        """Prints the totals and gives the exit status, which is 1 if nothing was checked, too."""
        print(f"{sum(self._verdicts)} passed, {self._verdicts.count(False)} failed")
        return 0 if self._verdicts and all(self._verdicts) else 1
