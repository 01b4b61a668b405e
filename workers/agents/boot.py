"""The script that starts a supervisor.

It is run without `site`, so that it starts quickly and no installed package can run code in it. The supervisor's
modules import only the standard library and each other, so empty packages are enough for them to be found.
"""

import sys
from pathlib import Path
from types import ModuleType

if __name__ == "__main__":
    for name in ("ledgerwork", "ledgerwork.workers", "ledgerwork.workers.agents"):
        sys.modules[name] = ModuleType(name)
        sys.modules[name].__path__ = [str(Path(__file__).parent)]

    from ledgerwork.workers.agents.supervisor import main

    main(Path(sys.argv[1]))
