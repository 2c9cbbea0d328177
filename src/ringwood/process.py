"""The state of the caller's process, which a call to the library leaves as it found it."""

import logging
import os
import random
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any


@contextmanager
def preserved() -> Iterator[None]:
    """Undo what Ringwood, its libraries or a reward function do to the settings of the whole process."""
    with ExitStack() as undo:

        def keep(read: Callable[[], Any], write: Callable[[Any], object]) -> None:
            before = read()
            undo.callback(lambda: read() == before or write(before))

        keep(os.environ.copy, _set_environment)
        keep(sys.path.copy, partial(sys.path.__setitem__, slice(None)))
        keep(random.getstate, random.setstate)
        for number in signal.valid_signals():
            if signal.getsignal(number) is not None:  # Python cannot put back a handler from C.
                keep(partial(signal.getsignal, number), partial(signal.signal, number))

        import numpy as np
        import torch

        for logger in (logging.root, *logging.root.manager.loggerDict.values()):
            if isinstance(logger, logging.Logger):
                keep(partial(getattr, logger, "level"), logger.setLevel)
        keep(torch.get_num_threads, torch.set_num_threads)
        undo.callback(np.random.set_state, np.random.get_state())
        undo.callback(torch.set_rng_state, torch.get_rng_state())
        devices = torch.get_device_module()
        for index in range(torch.accelerator.device_count()):
            undo.callback(devices.set_rng_state, devices.get_rng_state(index), index)
        yield


def _set_environment(values: dict[str, str]) -> None:
    for name in os.environ.keys() - values.keys():
        del os.environ[name]
    os.environ.update(values)
