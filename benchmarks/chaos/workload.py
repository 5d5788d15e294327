"""The jobs that a seed stands for."""

import random
import shlex
from pathlib import Path
from typing import NamedTuple

NODE_CPUS, NODE_MEGABYTES, LICENCES = 6, 4096, 2
OVERRUN_WALLTIME = 2
TICKS_A_SECOND = 5
SCRIPT = Path(__file__).with_name("job.sh")

# From 256 up, the script kills itself with that signal.
_ENDINGS = [0] * 12 + [1, 2, 3, 42, 127, 137, 255, 256 + 9, 256 + 10, 256 + 15]


class Job(NamedTuple):
    name: str
    subjobs: int = 0
    nodes: int = 1
    ncpus: int = 1  # on each node, like `megabytes`
    megabytes: int = 64
    licences: int = 0
    rerunnable: bool = True
    ticks: int = 0
    ending: int = 0
    burns: bool = False  # uses over a second of processor time
    overruns: bool = False  # would go on long past its walltime
    has_script: bool = False

    @property
    def size(self) -> int:
        return self.subjobs or 1


def plan_jobs(seed: int, count: int) -> list[Job]:
    """`count` jobs, where each subjob is one."""
    chance, jobs = random.Random(f"jobs {seed}"), list[Job]()
    most_ticks = count // 4  # a short run does not wait for long jobs
    while count > 0:
        jobs.append(_job(chance, f"j{len(jobs)}", count, most_ticks))
        count -= jobs[-1].size
    return jobs


def _job(chance: random.Random, name: str, room: int, most_ticks: int) -> Job:
    shape = chance.choices(["plain", "array", "wide", "burn", "overrun"], [86, 4, 8, 1, 1])[0]
    # The longest outlast a partition, and so are still running when their node returns.
    lengths = [(0, 0), (1, 3), (8, 20), (30, 80), (200, 300)]
    weights = [30, 40, 20, 9, 1] if shape == "wide" else [64, 30, 5, 0.7, 0.3]
    shortest, longest = chance.choices(lengths, weights)[0]
    subjobs = chance.randint(2, 12) if shape == "array" and room >= 12 else 0
    return Job(
        name,
        subjobs=subjobs,
        nodes=2 if shape == "wide" else 1,
        ncpus=chance.choice([1, 1, 1, 2, 3]),
        megabytes=chance.choice([64, 64, 256, 512, 2048]),
        licences=int(longest <= 3 and chance.random() < 0.15),
        rerunnable=bool(subjobs) or chance.random() < 0.6,  # PBS has no other kind of array
        ticks=120 * TICKS_A_SECOND
        if shape == "overrun"
        else min(chance.randint(shortest, longest), most_ticks),
        ending=chance.choice(_ENDINGS),
        burns=shape == "burn",
        overruns=shape == "overrun",
        has_script=chance.random() < 0.4,
    )


def request_for(job: Job, folder: Path) -> tuple[dict[str, str], bytes]:
    """The attributes and the script. `folder` holds job.sh, the trace and the output."""
    attributes = {
        "Job_Name": job.name,
        "Resource_List.select": f"{job.nodes}:ncpus={job.ncpus}:mem={job.megabytes}mb",
        "Resource_List.place": "scatter",
        "Rerunable": str(job.rerunnable),
        "Join_Path": "oe",
        "Output_Path": f"localhost:{folder}/output/",
    }
    if job.subjobs:
        attributes["array_indices_submitted"] = f"1-{job.subjobs}"
    if job.licences:
        attributes["Resource_List.licences"] = str(job.licences)
    if job.overruns:
        attributes["Resource_List.walltime"] = str(OVERRUN_WALLTIME)
    program = str(folder / SCRIPT.name)
    words = [str(folder / "trace"), job.name, str(job.ticks), str(job.ending), "burn" if job.burns else "no"]
    if job.has_script:
        script = f"set -- {shlex.join(words)}\n. {shlex.quote(program)}\n"
        return attributes | {"Shell_Path_List": "/bin/sh"}, script.encode()
    arguments = "".join(f"<jsdl-hpcpa:Argument>{word}</jsdl-hpcpa:Argument>" for word in [program, *words])
    return attributes | {"executable": "/bin/sh", "argument_list": arguments}, b""
