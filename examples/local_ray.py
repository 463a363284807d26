"""A Ray of one's own for examples and tests, which connects to nothing but this machine."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock


@contextmanager
def local_ray(cpus: int, gpus: int = 0) -> Iterator[None]:
    """It must come before Ray is first imported, which is when Ray reads its settings."""
    # A short path, since Ray keeps sockets below it.
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder:
        # Without this file Ray asks the clouds' metadata addresses where it runs, even with its
        # usage statistics off.
        Path(folder, "ray_bootstrap_config.yaml").write_text("{}")
        settings = {
            "HOME": folder,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On any system, it keeps Ray to loopback.
        }
        with mock.patch.dict(os.environ, settings):
            import ray

            ray.init(
                address="local",
                num_cpus=cpus,
                num_gpus=gpus,
                include_dashboard=False,
                object_store_memory=200 << 20,
                _temp_dir=folder,
            )
            try:
                yield
            finally:
                ray.shutdown()
