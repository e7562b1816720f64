"""`load`: opens a saved run as the kind of result that made it."""

from syscost.api.measurement import Measurement
from syscost.files import PathLike
from syscost.readers.detect import read_run
from syscost.result_kinds import result_class
from syscost.run import Run


def held(run: Run, notes: tuple[str, ...] = ()) -> Measurement:
    """Returns the run as the kind of result that made it."""
    kind: type[Measurement] = result_class(run) or Measurement
    return kind(run, notes)


def load(source: PathLike) -> Measurement:
    """Opens a run, a probe or a trial. It needs neither Linux nor the compiled kernels.

    Args:
        source: A run file, an s1bench series log, or a sweep in data/ named as `published:NAME`.

    Example:
        >>> sc.load("published:gregg-nopti").provenance
        'published'
    """
    return held(read_run(source))
