"""Unpacks the headers of CUDA and OpenCL from NVIDIA's wheels, for a machine that builds ours.

fetch_gpu_headers.py FOLDER    and then build with that folder as CUDA_HOME
"""

import subprocess
import sys
from pathlib import Path

PACKAGES = [
    "nvidia-cublas==13.0.2.14",
    "nvidia-cuda-cccl==13.0.85",
    "nvidia-cuda-crt==13.0.88",
    "nvidia-cuda-nvrtc==13.0.88",
    "nvidia-cuda-opencl==13.0.85",
    "nvidia-cuda-runtime==13.0.96",
    "nvidia-nvtx==13.0.85",
]
# The headers suit every system, and Arm has no package with OpenCL's.
PLATFORMS = ["manylinux_2_27_x86_64", "manylinux2014_x86_64"]


def main(folder: Path) -> None:
    record = folder / "fetched.txt"
    if record.is_file() and record.read_text().split() == PACKAGES:
        return
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--upgrade"]
    platforms = [f"--platform={each}" for each in PLATFORMS]
    subprocess.run([*pip, f"--target={folder}", *platforms, *PACKAGES], check=True)
    record.write_text("\n".join(PACKAGES))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
