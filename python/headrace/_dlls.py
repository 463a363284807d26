"""Lets Windows find the extension's DLLs, which lie beside the program."""

import os
import sys
from pathlib import Path

if sys.platform == "win32":
    os.add_dll_directory(str(Path(__file__).parent / "bin"))
