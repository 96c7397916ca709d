import sys

from flintml.cli import main

sys.exit(main())
