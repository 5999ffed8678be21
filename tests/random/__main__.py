"""Starts the tool, which is a module of its own because worker processes cannot import this one."""

import sys

from tests.random.tool import main

sys.exit(main())
