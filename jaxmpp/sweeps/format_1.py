"""Reading a study of format 1, whose files stay as they were written."""

import collections

import numpy as np

from jaxmpp.core.digests import digest
from jaxmpp.core.disk import read_archive
from jaxmpp.sweeps.storage import Folder, Part, Study, progress_in

_COUNTS = ("violations", "failures", "uncovered")


def upgraded(stored: Study) -> Study:
    """A study of either format, in the terms of format 2."""
    if stored["format"] != 1:
        return stored
    old = stored["study"]
    return stored | {
        "axes": old["axes"],
        "metrics": {
            name: {"dtype": "int32" if name in _COUNTS else old["dtype"], "dims": []}
            for name in old["metrics"]
        },
        "dims": {},
        "series": [
            {"key": f"{number}.{learner}", "places": places}
            for number, job in enumerate(old["jobs"])
            for learner, places in enumerate(job["places"])
        ],
    }


def parts(folder: Folder, stored: Study) -> dict[str, list[Part]]:
    """With `L` learners in a job, its run `r` is learner `r % L` with seed number `r // L`."""
    jobs, found = stored["study"]["jobs"], collections.defaultdict(list)
    for path in sorted(folder.path.glob("blocks/*.npz")):
        if len(name := path.stem.split("-")) != 4 or not "".join(name).isdecimal():
            continue
        job, start, stop, _ = block = list(map(int, name))
        arrays = read_archive(path, "Delete it to open the other runs.", "state")
        width = len(jobs[job]["places"]) if job < len(jobs) else 1
        own_seeds = stored["seeds"][start // width : -(-stop // width)]
        if str(arrays.get("owner")) != digest([stored["hash"], block, own_seeds]):
            raise ValueError(f"{path} belongs to a different study. Move it out of this folder.")
        numbers, learners = np.divmod(np.arange(start, stop), width)
        for learner in np.unique(learners):
            rows = learners == learner
            seeds = np.array(own_seeds)[numbers[rows] - start // width]
            progress = progress_in(arrays).of_runs(rows)
            found[f"{job}.{learner}"].append(Part(path.stem, seeds, seeds, progress, False))
    return found
