"""`python -m nesyjax` is the `nesyjax` command."""

import sys

from nesyjax.cli.main import main

sys.exit(main())
