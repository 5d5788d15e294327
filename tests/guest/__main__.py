"""python -m tests.guest v1|v2 SCRIPT runs bash as root in a guest, which it starts if need be and keeps.

python -m tests.guest down removes the guests that are kept.
"""

import sys

from tests.guest.machine.guest import Guest

match sys.argv[1:]:
    case ["down"]:
        Guest("v1").remove()
        Guest("v2").remove()
    case ["v1" | "v2" as cgroups, script]:
        guest = Guest(cgroups)
        try:
            guest.start()
            done = guest.run(script, check=False)
        finally:
            guest.keep()
        print(done.stdout, end="")
        print(
            f"{done.stderr}[the guest has used {guest.machine.cpu_seconds():.0f} s of CPU]", file=sys.stderr
        )
        sys.exit(done.returncode)
    case _:
        sys.exit(__doc__)
