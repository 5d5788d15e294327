import os
import tempfile

from pbspy.model.job import Job
from pbspy.model.orders import ReadOutput
from pbspy.mom.excerpts import _read
from tests.support.machine import unavailable


def test_output_that_is_written_in_place_is_read_with_the_owner_s_rights():
    if os.getuid():
        unavailable("only root can act as another user")
    job = Job(id="1.svr", number=1, user="nobody")
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(b"private")
        stream = {"spool": f"{file.name}.OU", "target": {"host": "", "path": file.name}, "in_place": True}
        refused = _read(job, stream, ReadOutput(job.run_id, 1, 0, 0))
        assert (refused.data, "Permission denied" in refused.problem) == (b"", True)
        os.chmod(file.name, 0o644)
        assert _read(job, stream, ReadOutput(job.run_id, 1, 0, 3)).data == b"vate"
