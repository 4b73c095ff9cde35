"""The retry policy for HTTP requests."""

import random
import time
from collections.abc import Iterator
from dataclasses import dataclass


@dataclass
class RetryPolicy:
    """Exponential backoff with jitter, which keeps threads from retrying simultaneously."""

    max_retries: int = 6
    initial_delay: float = 0.25
    """Seconds before the first retry. The delay doubles with each retry."""
    timeout: float = 30
    """Seconds after the first attempt at which no further delay begins."""

    def iter_delays(self) -> Iterator[float]:
        """Yield the delay before each retry, in seconds."""
        start_time = time.monotonic()
        for retry_index in range(self.max_retries):
            if time.monotonic() - start_time < self.timeout:
                yield self.initial_delay * 2**retry_index * random.uniform(1, 1.25)


RETRY_POLICY = RetryPolicy()
