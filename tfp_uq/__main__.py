import sys

from tfp_uq.cli import main

sys.exit(main())
